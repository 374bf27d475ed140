"""Ops that are in no catalogue. Those named wrong_* must be flagged, and the others not."""

import numpy as np
import torch
from hypothesis import strategies as st

import opfuzz

ROWS = {"x": "rows cols", "weight": "cols"}
EPS = {"eps": st.sampled_from([1e-6, 1e-3])}
BOTH = ["float32", "bfloat16"]


def rms_norm(x, weight, *, eps):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight


def rms_norm_with_cast(x, weight, *, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


@opfuzz.kernel(reference=rms_norm, shapes=ROWS, attrs=EPS, dtypes=BOTH, differentiable=True)
def sequential_rms_norm(x, weight, *, eps):
    wide = x.float()
    total = (wide * wide).flip(-1).cumsum(-1)[:, -1:]
    return (wide / (total / x.shape[1] + eps).sqrt()).to(x.dtype) * weight


@opfuzz.kernel(reference=rms_norm_with_cast, shapes=ROWS, attrs=EPS, dtypes=["float64"])
def double_rms_norm(x, weight, *, eps):
    return rms_norm(x, weight, eps=eps)


@opfuzz.kernel(reference=rms_norm_with_cast, shapes=ROWS, attrs=EPS, dtypes=["float64"])
def wrong_single_precision_inside(x, weight, *, eps):
    return rms_norm(x.float(), weight.float(), eps=eps).double()


@opfuzz.kernel(reference=rms_norm, shapes=ROWS, attrs=EPS)
def wrong_eps_outside_the_root(x, weight, *, eps):
    return x / (x.pow(2).mean(-1, keepdim=True).sqrt() + eps) * weight


@opfuzz.kernel(reference=rms_norm, shapes=ROWS, attrs=EPS, differentiable=True)
def wrong_gradient(x, weight, *, eps):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps).detach() * weight


@opfuzz.kernel(reference=lambda x: x.sum(-1), shapes={"x": "... n"}, dtypes=["bfloat16"])
def wrong_accumulator(x):
    total = x.new_zeros(x.shape[:-1])
    for block in x.split(64, -1):
        total += block.sum(-1)
    return total


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.gelu(gate, approximate="tanh") * up


@opfuzz.kernel(
    reference=swiglu,
    shapes={"x": "rows 2*half"},
    limits={"half": (8, 512)},
    multiples={"half": 8},
    dtypes=BOTH,
    finite=True,
)
def tanh_through_sigmoid(x):
    assert x.shape[1] % 16 == 0 and 16 <= x.shape[1] <= 1024
    gate, up = x.float().chunk(2, -1)
    tanh = 2 * torch.sigmoid(2 * 0.7978845608028654 * (gate + 0.044715 * gate**3)) - 1
    return (0.5 * gate * (1 + tanh) * up).to(x.dtype)


LOSS = {"shapes": {"x": "rows classes", "label": "rows"}, "indices": {"label": "classes"}}


def loss_and_guess(x, label):
    return torch.nn.functional.cross_entropy(x, label, reduction="none"), x.argmax(-1)


@opfuzz.kernel(reference=loss_and_guess, **LOSS)
def last_of_ties(x, label):
    guess = x.shape[1] - 1 - x.flip(-1).argmax(-1)
    return x.logsumexp(-1) - x.gather(1, label[:, None])[:, 0], guess


@opfuzz.kernel(reference=loss_and_guess, **LOSS)
def wrong_second_output(x, label):
    return loss_and_guess(x, label)[0], x[:, :64].argmax(-1)


@opfuzz.kernel(reference=lambda x, y: x + 2 * y, shapes={"x": "n", "y": "n"}, mutates=["x"])
def in_place(x, y):
    x.add_(y, alpha=2)


OUT = {"shapes": {"x": "n", "out": "n"}, "out": "out", "ranges": {"x": (0.01, 100)}}


@opfuzz.kernel(reference=lambda x: x.log(), **OUT)
def into_out(x, *, out):
    torch.log(x, out=out)


@opfuzz.kernel(reference=lambda x: x.log(), **OUT)
def wrong_out_tail(x, *, out):
    whole = len(x) // 4 * 4
    out[:whole] = x[:whole].log()


FLOAT8 = {
    "reference": lambda a, b, scale: (a.float() @ b.float()) * scale,
    "shapes": {"a": "m k", "b": "k n", "scale": ""},
    "dtypes": ["float8_e4m3fn"],
    "input_dtypes": {"scale": "float32"},
    "ranges": {"scale": (0.1, 2)},
}


@opfuzz.kernel(**FLOAT8)
def scaled_float8(a, b, scale):
    return (a.float() * scale) @ b.float()


@opfuzz.kernel(**FLOAT8)
def wrong_float8_rescaled(a, b, scale):
    return (a.float() * scale).to(a.dtype).float() @ b.float()


@opfuzz.kernel(reference=lambda x: x * x, shapes={"x": "rows cols"})
@torch.library.custom_op("opfuzz_tests::square", mutates_args=())
def custom_square(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.square(x.numpy()))


def variance(x):
    return ((x - x.mean(-1, keepdims=True)) ** 2).mean(-1)


@opfuzz.kernel(reference=variance, shapes={"x": "rows cols"}, framework="numpy", empty=False)
def shifted_variance(x):
    return np.var(x - x[:, :1], axis=-1)


@opfuzz.kernel(reference=variance, shapes={"x": "rows cols"}, framework="numpy", empty=False)
def wrong_one_pass_variance(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2
