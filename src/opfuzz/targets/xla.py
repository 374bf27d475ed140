"""What JAX and TensorFlow's compiler have in common."""

import re

from opfuzz.case import Case

_PLUMBING = {"parameter", "tuple", "get-tuple-element", "call", "constant", "fusion", "bitcast"}


def large_integer_exponent(case: Case) -> str | None:
    """Six bits of it are read, which JAX's makers call intended (jax-ml/jax#10692)."""
    exponents = case.tensors["b"]
    if exponents.dtype.kind in "iu" and (exponents >= 64).any():
        return "an integer exponent of 64 or more gives an implementation-defined result"
    return None


def opcodes(hlo: str) -> set[str]:
    """The sorts of instruction in a module, and the libraries to which it hands some."""
    found = {*re.findall(r"[\]})] ([a-z][a-z0-9-]+)\(", hlo), *re.findall(r'"kind":"__(\w+)"', hlo)}
    return found - _PLUMBING
