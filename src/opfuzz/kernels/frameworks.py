"""The target on which a user's kernel is modelled, for each `framework`."""

from collections.abc import Collection
from dataclasses import replace

from opfuzz.core.errors import unknown_name
from opfuzz.runtime import Runtime
from opfuzz.target import Target
from opfuzz.targets.jax import JAX_KERNEL
from opfuzz.targets.tf import TF
from opfuzz.targets.torch import TORCH_KERNEL

_NUMPY = Target(
    name="numpy",
    runtime=Runtime,
    requires=["numpy"],
    extra="all",
    ops=[],
    strided=True,
    value_sets=3,
    script="""
def tensor(values, strides=None, offset=0):
    flat, shape = storage(values, strides, offset), values.shape
    return strided_view(flat, Geometry(shape, strides, offset)) if strides else values.copy()

host = np.asarray

def call(tensors):
    return kernel(*tensors, **ATTRS)
""",
)

_BASES = {"torch": TORCH_KERNEL, "jax": JAX_KERNEL, "tf": TF, "numpy": _NUMPY}


def stand_in_for(modules: Collection[str]) -> Target | None:
    """A kernel that has the template of those in a file with these imports, in all likelihood."""
    fitting = (base for base in _BASES.values() if set(base.requires) <= set(modules))
    return next((replace(base, name="", is_kernel=True) for base in fitting), None)


def base_target(framework: str) -> Target:
    if framework not in _BASES:
        raise unknown_name("framework", str(framework), _BASES)
    return _BASES[framework]
