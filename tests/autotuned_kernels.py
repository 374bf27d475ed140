"""Autotuned Triton kernels, run in the interpreter."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl

import opfuzz


@triton.jit
def copy(source, target, count, BLOCK: tl.constexpr, STEP: tl.constexpr):
    tl.static_assert(BLOCK > 1)
    places = tl.program_id(0) * STEP + tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + places, places < count), places < count)


def tuned(*sizes, **options):
    configs = [triton.Config({"BLOCK": block, "STEP": step}) for block, step in sizes]
    return triton.autotune(configs, key=["count"], **options)(copy)


def through(tuner, x):
    out = torch.zeros(x.shape)
    tuner[lambda meta: (triton.cdiv(x.numel(), meta["STEP"]),)](x.contiguous(), out, x.numel())
    return out


ONE_WRONG = tuned((4096, 4096), (8192, 8192), (16, 8192), (2048, 2048))
PRUNED = tuned(
    (4096, 4096),
    (1, 4096),
    (16, 8192),
    prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[:2]},
)


@opfuzz.kernel("softmax", framework="torch")
def one_wrong_configuration(x, *, axis):
    return through(ONE_WRONG, x.softmax(axis))


@opfuzz.kernel("softmax", framework="torch")
def wrong_ones_are_never_chosen(x, *, axis):
    return through(PRUNED, x.softmax(axis))


@opfuzz.kernel("exp", framework="torch")
def two_elements_to_a_program(x):
    out = torch.zeros(x.shape)
    copy[(triton.cdiv(x.numel(), 2),)](x.exp().contiguous(), out, x.numel(), 2, 2)
    return out
