"""Hugging Face's Llama and Gemma 2 as second opinions, and as a model to record."""

from types import SimpleNamespace

import numpy as np
import pytest

import opfuzz
from opfuzz.catalogue import catalogue
from opfuzz.findings import casefile
from opfuzz.strategies.draws import draw_many
from support import needs


@pytest.fixture
def torch():
    needs("torch", "transformers")
    import torch

    torch.manual_seed(0)
    return torch


def with_answers(name):
    op, rng = catalogue()[name], np.random.default_rng(0)
    for recipe in draw_many(op.recipes("float64"), 40, 0):
        if (case := recipe.build(rng, tame=True)).tensors[op.tested_tensor(case)].size:
            yield case, op


def test_rope_is_llamas(torch):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    for case, op in with_answers("rope"):
        x, positions, cos, sin = map(torch.tensor, case.tensors.values())
        width = 2 * cos.shape[1]
        tables = [table[positions].tile(2) for table in (cos, sin)]
        x[..., :width] = apply_rotary_pos_emb(x[..., :width], x[..., :width], *tables)[0]
        (expected,) = op.evaluate(case.with_attrs(interleaved=False))
        np.testing.assert_allclose(expected.ball.mid, x, rtol=1e-12, atol=1e-13)


def test_a_window_and_a_softcap_are_gemmas(torch):
    from transformers.masking_utils import sliding_window_causal_mask_function
    from transformers.models.gemma2.modeling_gemma2 import eager_attention_forward

    for case, op in with_answers("grouped_attention"):
        q, k, v = (torch.tensor(case.tensors[name]) for name in "qkv")
        if q.shape[2] > (keys := k.shape[2]):
            continue
        positions = torch.arange(keys - q.shape[2], keys)[:, None]
        seen = sliding_window_causal_mask_function(5)(0, 0, positions, torch.arange(keys))
        layer = SimpleNamespace(num_key_value_groups=q.shape[1] // k.shape[1], training=False)
        mask = torch.where(seen, 0.0, -torch.inf)[None, None]
        got = eager_attention_forward(layer, q, k, v, mask, scaling=0.3, softcap=2.0)[0]
        call = case.without("mask").with_attrs(is_causal=True, window=5, softcap=2.0, scale=0.3)
        # It takes the softmax in float32.
        np.testing.assert_allclose(op.evaluate(call)[0].ball.mid, got.transpose(1, 2), atol=1e-5)


def test_a_llamas_ops_are_recorded(torch, tmp_path):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 48, "intermediate_size": 80, "vocab_size": 50, "num_hidden_layers": 1}
    model = LlamaModel(LlamaConfig(**sizes, num_attention_heads=6, num_key_value_heads=2))
    tokens, is_token = torch.randint(50, (2, 7)), torch.arange(7) >= torch.tensor([[0], [3]])
    positions = torch.arange(100, 107)[None]

    def serve():
        model(tokens[:1])
        model(tokens, is_token, positions)

    recording = opfuzz.record(serve, to=tmp_path)
    cases = [casefile.load(path).case for path in recording.paths]
    found = {(case.op, *(v.shape for v in case.tensors.values())): case for case in cases}
    assert found["grouped_attention", (1, 6, 7, 8), (1, 2, 7, 8), (1, 2, 7, 8)].attrs["is_causal"]
    masked = found["grouped_attention", (2, 6, 7, 8), (2, 2, 7, 8), (2, 2, 7, 8), (2, 1, 7, 7)]
    assert (masked.tensors["mask"][1, 0, -1] == 0).tolist() == is_token[1].tolist()
    rope = found["rope", (14, 2, 8), (14,), (107, 4), (107, 4)]
    assert rope.tensors["positions"].tolist() == 2 * positions[0].tolist()
    assert ("silu_and_mul", (2, 7, 160)) in found
    assert found["add_rms_norm", (2, 7, 48), (2, 7, 48), (48,)].attrs == {"eps": 1e-6}
    replays = opfuzz.replay(tmp_path, target="torch")
    not_passed = {(r.cell.op, r.status) for r in replays if r.status != "passed"}
    assert not_passed == {("silu_and_mul", "unsupported"), ("add_rms_norm", "unsupported")}
