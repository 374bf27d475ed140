"""A module that folds a batch norm into the layer before it, and one that folds it wrongly.

opfuzz run examples/fused_block.py

The wrong one passes while it trains, and in eval mode for as long as the norm's weight and variance
are still 1, as they are in any test that builds the module and calls it.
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
    def folded_bias(self, scale):
        return (self.linear.bias - self.norm.running_mean) * scale + self.norm.bias

    def forward(self, x):
        if self.training:
            return super().forward(x)
        scale = self.norm.weight * torch.rsqrt(self.norm.running_var + self.norm.eps)
        return F.relu(F.linear(x, self.linear.weight * scale[:, None], self.folded_bias(scale)))


class UnscaledBias(FusedBlock):
    def folded_bias(self, scale):
        return self.linear.bias - self.norm.running_mean * scale + self.norm.bias


torch.manual_seed(0)
for name, block in [("right_block", FusedBlock(4)), ("wrong_block", UnscaledBias(4))]:
    opfuzz.kernel(reference=Block(4), shapes={"x": "batch 4"}, name=name, finite=True)(block)
