"""JAX, eager and under jit."""

from collections.abc import Callable
from dataclasses import replace

from opfuzz.core.dtypes import Array
from opfuzz.target import Target, Tensor
from opfuzz.variables import SHARED_GPUS

_SCRIPT = f"""
from {__name__}.runtime import both_passes, devices_like, needs_x64

if BUILT_IN:
    jax.config.update("jax_default_matmul_precision", "highest")

def tensor(values):
    if needs_x64([values], ATTRS):
        jax.config.update("jax_enable_x64", True)
    return jax.device_put(values, devices_like(DEVICE)[int((DEVICE or "").partition(":")[2] or 0)])

host = np.asarray

def call(tensors):
    return {{wrap}}(lambda *tensors: kernel(*tensors, **ATTRS))(*tensors)

def gradients(tensors, positions, cotangents):
    passes = both_passes(lambda *tensors: as_list(kernel(*tensors, **ATTRS)), positions)
    return {{wrap}}(passes)(tensors, cotangents)[1]
"""
USERS_SCRIPT = f"from {__name__}.users_compiler import through_compiler\n" + _SCRIPT.format(
    wrap="through_compiler(users_compiler)"
)
"""For a target of `opfuzz.compiler`."""


def constant(values: Array) -> Callable[[], Tensor]:
    import jax.numpy as jnp

    return lambda: jnp.asarray(values)


JAX = Target(
    name="jax",
    runtime=f"{__name__}.runtime:JaxRuntime",
    requires=["jax"],
    extra="jax",
    ops=f"{__name__}.ops",
    script=_SCRIPT.format(wrap=""),
    environment={"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_NUM_CPU_DEVICES": "8"},
    compiles_shapes=True,
    value_sets=24,
    timeout=20,
    flushes=True,
    differentiates=True,
    unforkable="JAX warns at os.fork() that it is multithreaded and will likely deadlock",
)

JAX_KERNEL = replace(
    JAX, traces=True, value_sets=12, environment=SHARED_GPUS, preload=[f"{__name__}.host_devices"]
)

TARGETS = [
    JAX,
    replace(
        JAX,
        name="jax-jit",
        runtime=f"{__name__}.runtime:JitRuntime",
        script=_SCRIPT.format(wrap="jax.jit"),
        constant=constant,
        most_value_sets=8,
    ),
]
