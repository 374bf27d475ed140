"""Seeds from one training step of a small causal transformer, its backward pass included.

python examples/record_transformer.py [FOLDER]
"""

import sys

import torch
from torch import nn

import opfuzz

WORDS, WIDTH, LENGTH = 101, 48, 37

torch.manual_seed(0)
embed, norm, unembed = nn.Embedding(WORDS, WIDTH), nn.RMSNorm(WIDTH), nn.Linear(WIDTH, WORDS)
layer = nn.TransformerEncoderLayer(WIDTH, 4, 96, dropout=0, activation="gelu", batch_first=True)
encoder = nn.TransformerEncoder(layer, num_layers=2)


def training_step(tokens):
    mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
    logits = unembed(norm(encoder(embed(tokens[:, :-1]), mask, is_causal=True)))
    nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()


tokens = torch.randint(WORDS, (2, LENGTH + 1))
print(opfuzz.record(training_step, tokens, to=sys.argv[1] if sys.argv[1:] else None))
