"""A module that folds a batch norm into the layer before it, and leaves its bias unscaled.

opfuzz run examples/fused_block.py

It is right while it trains, and in eval mode for as long as the norm's weight and variance are
still 1, as they are in any test that builds the module and calls it.
"""

import torch
import torch.nn.functional as F
from torch import nn

import opfuzz


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.BatchNorm1d(width)

    def forward(self, x):
        return F.relu(self.norm(self.linear(x)))


class FusedBlock(Block):
    def forward(self, x):
        if self.training:
            return super().forward(x)
        linear, norm = self.linear, self.norm
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        bias = linear.bias - norm.running_mean * scale + norm.bias  # linear.bias is not scaled
        return F.relu(F.linear(x, linear.weight * scale[:, None], bias))


torch.manual_seed(0)
opfuzz.kernel(reference=Block(4), shapes={"x": "batch 4"}, name="fused_block")(FusedBlock(4))
