"""Judging torch functions against the fused ops' references, without a worker."""

import numpy as np

from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import cast
from opfuzz.properties.compare import judge
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.strategies.draws import draw_many
from support import judging_bench


def drawn(name, dtype, count):
    rng = np.random.default_rng(0)
    cases = [r.build(rng, tame=True) for r in draw_many(catalogue()[name].recipes(dtype), count, 0)]
    return [case for case in cases if next(iter(case.tensors.values())).size]


def tensors_of(case):
    import torch

    def tensor(values):
        wide = values.astype(np.int64 if values.dtype.kind == "i" else np.float64)
        return torch.from_numpy(wide).to(getattr(torch, values.dtype.name))

    return [tensor(case.tensors[n]) if n in case.tensors else None for n in case.positions]


def failures(case, outputs, **declared):
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    got = [cast(o.detach().double().numpy(), str(o.dtype).removeprefix("torch.")) for o in outputs]
    expected = catalogue()[case.op].evaluate(case, lambda dtype: Arithmetic(dtype, **declared))
    return [failure.message for failure in judge(judging_bench(), got, expected)]
