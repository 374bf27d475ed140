"""The fused ops' references against the code of Hugging Face's models."""

import importlib
from types import SimpleNamespace

import pytest

from fused_cases import drawn, failures, tensors_of
from support import needs


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    needs("torch", "transformers")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def model(name):
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def add_rms_norm(x, residual, weight, *, eps):
    layer = SimpleNamespace(weight=weight, variance_epsilon=eps)
    return model("mixtral").MixtralRMSNorm.forward(layer, x + residual), x + residual


def moe_route(logits, *, k, renormalize):
    import torch

    experts = logits.shape[1]
    identity = torch.eye(experts, dtype=logits.dtype)
    layer = SimpleNamespace(weight=identity, hidden_dim=experts, top_k=k)
    layer.norm_topk_prob = renormalize
    return model("qwen3_next").Qwen3NextTopKRouter.forward(layer, logits)[1:]


def fused_moe(x, w_in, w_out, weights, ids):
    mixtral, (experts, hidden, inner) = model("mixtral"), w_out.shape
    sizes = {"num_local_experts": experts, "hidden_size": hidden, "intermediate_size": inner}
    layer = mixtral.MixtralExperts(mixtral.MixtralConfig(**sizes, num_attention_heads=1))
    layer.gate_up_proj.data, layer.down_proj.data = w_in, w_out
    return layer(x, ids, weights)


def top_k_top_p(probs, *, k, p):
    from transformers.generation.logits_process import TopKLogitsWarper, TopPLogitsWarper

    scores = (probs if probs.element_size() > 2 else probs.float()).log()
    return TopPLogitsWarper(p)(None, TopKLogitsWarper(k)(None, scores)).softmax(-1).to(probs.dtype)


def causal_conv1d(x, weight, bias, state):
    state = state.clone()
    if not state.shape[-1]:
        return model("qwen3_next").causal_conv1d_fn(x, weight, bias), state
    return model("qwen3_next").causal_conv1d_update(x, state, weight, bias), state


def selective_scan(*tensors, delta_softplus):
    scan = model("mamba").mamba_selective_scan
    out, state = scan(*tensors[:-1], delta_softplus=delta_softplus, return_last_state=True)
    return out.to(tensors[0].dtype), state


def delta_rule(form):
    def call(*tensors, scale):
        rule = getattr(model("qwen3_next"), f"torch_{form}_gated_delta_rule")
        return rule(*tensors[:-1], initial_state=tensors[-1], output_final_state=True)

    return call


def as_the_model_has_it(case):
    if case.op == "selective_scan":
        return case.without("state")
    return case.with_attrs(scale=None) if case.op == "gated_delta_rule" else case


@pytest.mark.parametrize(
    ("op", "function", "dtypes"),
    [
        ("add_rms_norm", add_rms_norm, "float32 bfloat16"),
        ("moe_route", moe_route, "float32 bfloat16"),
        ("fused_moe", fused_moe, "float64 bfloat16"),
        ("top_k_top_p", top_k_top_p, "float64 float32 bfloat16"),
        ("causal_conv1d", causal_conv1d, "float64 float16"),
        ("selective_scan", selective_scan, "float32 bfloat16"),
        ("gated_delta_rule", delta_rule("chunk"), "float32 bfloat16"),
        ("gated_delta_rule", delta_rule("recurrent"), "float32"),
    ],
)
def test_the_model_passes(op, function, dtypes):
    for dtype in dtypes.split():
        for case in map(as_the_model_has_it, drawn(op, dtype, 20)):
            # Mamba's slow path adds the step's bias in the tensors' dtype.
            outputs = function(*tensors_of(case), **case.attrs)
            assert not failures(case, outputs, rounds_steps=op == "selective_scan")
