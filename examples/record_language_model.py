"""Seeds from a language model of Hugging Face's: one prompt, then a padded batch that decodes.

python examples/record_language_model.py [MODEL [FOLDER]]
"""

import sys

import torch
from transformers import AutoModelForCausalLM

import opfuzz

name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="sdpa", use_kernels=False)


def serve(tokens):
    model(tokens[:1], logits_to_keep=1)
    is_token = torch.ones_like(tokens)
    is_token[1, :5] = 0
    model.generate(tokens, attention_mask=is_token, max_new_tokens=2, pad_token_id=0)


torch.manual_seed(0)
tokens = torch.randint(10, 1000, (2, 19))
print(opfuzz.record(serve, tokens, to=sys.argv[2] if sys.argv[2:] else None))
