"""The TFLite Micro and LiteRT interpreters."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from opfuzz.target import Target

if TYPE_CHECKING:
    from opfuzz.op import Op

TARGETS: list[Target] = []


@cache
def interpreters_for(path: str) -> list[Target]:
    """Each interpreter, with the model at `path` as its only op."""

    @cache
    def op() -> "Op":
        # Workers load this too, and need no Hypothesis.
        from opfuzz.catalogue.tflite_model import op_for_file

        return op_for_file(path)

    return [replace(target, source=path, own_op=op) for target in TARGETS]
