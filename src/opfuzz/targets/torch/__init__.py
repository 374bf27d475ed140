"""PyTorch with torchvision, eager and under torch.compile."""

from dataclasses import replace

from opfuzz.target import Target

_SCRIPT = """
import torch

torch.set_num_threads(THREADS)
torch.backends.cudnn.allow_tf32 = False

def tensor(values, strides=None, offset=0):
    flat = storage(values, strides, offset)
    made = torch.from_numpy(flat.view(np.uint8)) if flat.size else torch.empty(0, dtype=torch.uint8)
    made = made.view(getattr(torch, values.dtype.name)).to(DEVICE or "cpu")
    return made.as_strided(values.shape, strides, offset) if strides else made.view(values.shape)

def host(result):
    return (result.double() if result.is_floating_point() else result).detach().cpu().numpy()

def call(tensors):
    return {function}(*tensors, **ATTRS)

def gradients(tensors, positions, cotangents):
    wanted = [tensors[position].requires_grad_() for position in positions]
    result = call(tensors)
    outputs = [r for r in (result if isinstance(result, tuple) else [result]) if r.requires_grad]
    return torch.autograd.grad(outputs, wanted, cotangents, materialize_grads=True)
"""

TORCH = Target(
    name="torch",
    runtime="opfuzz.targets.torch.runtime:TorchRuntime",
    requires=["torch"],
    extra="torch",
    ops="opfuzz.targets.torch.ops",
    script=_SCRIPT.format(function="kernel"),
    # A pool of compile workers costs more than it saves on graphs of one op.
    environment={"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    strided=True,
    threaded=True,
    differentiates=True,
)

TARGETS = [
    TORCH,
    replace(
        TORCH,
        name="torch-compile",
        runtime="opfuzz.targets.torch.compiled:CompiledTorchRuntime",
        script=_SCRIPT.format(function="torch.compile(kernel, fullgraph=True, dynamic=False)"),
        cpu_preload=["torch._inductor.compile_fx"],
        # Inductor builds Triton's maths library with flush to zero, unless it is told otherwise.
        on_gpu={"flushes": True},
        slow=True,
        value_sets=48,
        timeout=90,
    ),
]
