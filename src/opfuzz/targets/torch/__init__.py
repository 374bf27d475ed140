"""PyTorch with torchvision, eager and under torch.compile."""

from collections.abc import Callable
from dataclasses import replace

from opfuzz.core.dtypes import Array
from opfuzz.target import Target, Tensor
from opfuzz.targets.torch.autotune import TUNING

_SCRIPT = f"""
from {__name__}.full_precision import turn_off_shortcuts
from {__name__}.tensors import gradients_of, select_device, to_device, to_host

device = select_device(DEVICE or "cpu")
torch.set_num_threads(THREADS)
if BUILT_IN:
    turn_off_shortcuts()

def tensor(values, strides=None, offset=0):
    made = to_device(values if strides is None else storage(values, strides, offset), device)
    return made if strides is None else made.as_strided(values.shape, strides, offset)

def host(result):
    values = to_host(result, device)
    return values.astype(float) if result.is_floating_point() else values

def call(tensors):
    return {{function}}(*tensors, **ATTRS)

def gradients(tensors, positions, cotangents):
    wanted = [tensors[position].requires_grad_() for position in positions]
    found = gradients_of(as_list(call(tensors)), wanted, cotangents)
    return [torch.zeros_like(t) if g is None else g for t, g in zip(wanted, found)]
"""
USERS_SCRIPT = "from opfuzz.targets.forwarding import plain_function\n" + _SCRIPT.replace(
    "{function}(*tensors, **ATTRS)",
    "users_compiler(plain_function(lambda *t: kernel(*t, **ATTRS), len(tensors)))(*tensors)",
)
"""For a target of `opfuzz.compiler`."""


def constant(values: Array) -> Callable[[], Tensor]:
    import torch

    # Dynamo would make an array or a tensor an input of the graph.
    items, dtype, shape = values.ravel().tolist(), getattr(torch, values.dtype.name), values.shape
    return lambda: torch.tensor(items, dtype=dtype).reshape(shape)


TORCH = Target(
    name="torch",
    runtime=f"{__name__}.runtime:TorchRuntime",
    requires=["torch"],
    extra="torch",
    ops=f"{__name__}.ops",
    script=_SCRIPT.format(function="kernel"),
    # A pool of compile workers costs more than it saves on graphs of one op.
    environment={"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    preload=[f"{__name__}.full_precision"],
    missing_dtypes={"mps": ["float64"]},
    tuning=TUNING,
    strided=True,
    threaded=True,
    differentiates=True,
)

TORCH_KERNEL = replace(
    TORCH, runtime=f"{__name__}.kernel_runtime:KernelRuntime", value_sets=3, traces=True
)

TARGETS = [
    TORCH,
    replace(
        TORCH,
        name="torch-compile",
        runtime=f"{__name__}.compiled:CompiledTorchRuntime",
        script=_SCRIPT.format(function="torch.compile(kernel, fullgraph=True, dynamic=False)"),
        constant=constant,
        cpu_preload=["torch._inductor.compile_fx"],
        # Inductor builds Triton's maths library with flush to zero, unless it is told otherwise.
        # `constant` makes its tensor on the CPU.
        on_gpu={"flushes": True, "constant": None},
        slow=True,
        compiles_shapes=True,
        value_sets=48,
        timeout=90,
    ),
]
