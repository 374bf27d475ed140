"""How a target computes, which decides how wide the bounds are."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from opfuzz.core.dtypes import float_format

# What a library function that is near 1 may be off by, and so what is left when 1 is taken off it.
_ABSOLUTE_ROUNDINGS = 8


class Convention(StrEnum):
    """What a framework documents that changes the right answer. Any other string is one too."""

    FIRST_OF_TIES = "first of ties"
    """A tie goes to the lowest index."""
    ROUNDED_QUOTIENT = "floors the rounded quotient"
    """floor(a / b), by which a quotient just short of a whole number may reach it."""
    FLOAT32_ATTRIBUTES = "float32 attributes"
    """Float attributes are held as float32."""
    FLOAT32_SOFTMAX = "float32 softmax"
    """float64 scores get a softmax in float32, and so only its accuracy."""
    FLOAT32_FP8_SUMS = "float32 sums of float8"
    """Products of float8 values are added up in float32, and not in a tensor core's 14 bits."""
    NEAREST_BY_CENTRES = "nearest by centres"
    """The nearest pixel is found from the output pixel's centre, not its corner."""
    RENORMALISED_CUBIC = "renormalised cubic"
    """Without aligned corners the cubic has a = -0.5, and is renormalised at the border."""
    TABULATED_CUBIC = "tabulated cubic"
    """The cubic's weights come from a table of 1,024 positions."""
    STRETCHES_A_KEPT_AXIS = "stretches a kept axis"
    """A scale applies to an axis even where its length stays."""
    OPTIMISED_KERNELS = "optimised kernels"
    """A quantised layer may be one step off."""


@dataclass(frozen=True)
class Arithmetic:
    dtype: str
    """The tensors' dtype."""
    rounds_steps: bool = False
    """Each elementwise step is rounded to `dtype`. Sums still run in the accumulator."""
    flushes: bool = False
    """Subnormal inputs may be read as zero."""
    tf32: bool = False
    """Matrix products may cut float32 operands to ten bits."""
    approximates: bool = False
    """Each library function, and each output, may be off by `absolute_error`."""
    keeps_range: bool = False
    """Rounded steps do not overflow before the accumulator would."""
    hopeful: bool = False
    """Long sums get the least that their bound can be. That is quick, and can only pass outputs."""
    conventions: frozenset[Convention | str] = frozenset()

    @property
    def accumulator(self) -> str:
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def step(self) -> str:
        return self.dtype if self.rounds_steps else self.accumulator

    @cached_property
    def roundoff(self) -> float:
        """The relative error of one operation in the accumulator."""
        # In float64 the reference rounds as much as the kernel does, so the two may differ twice.
        return float_format(self.accumulator).roundoff * (2 if self.dtype == "float64" else 1)

    @cached_property
    def absolute_error(self) -> float:
        """What `approximates` allows, whether or not it is set."""
        return _ABSOLUTE_ROUNDINGS * self.roundoff

    @cached_property
    def step_roundoff(self) -> float:
        return max(self.roundoff, float_format(self.step).roundoff)

    @cached_property
    def underflow(self) -> float:
        """The absolute error of one step. Vector units flush subnormal results even on CPUs.

        Where inputs are flushed too, so is oneDNN's exp, up to twice the smallest normal number.
        """
        flushed = float_format(self.accumulator).smallest_normal * (1 + self.flushes)
        return max(flushed, float_format(self.step).smallest_subnormal)

    @cached_property
    def step_limit(self) -> float:
        return self.sum_limit if self.keeps_range else float_format(self.step).largest

    @cached_property
    def sum_limit(self) -> float:
        return float_format(self.accumulator).largest
