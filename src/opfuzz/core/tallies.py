"""What a run counts, where that has more to it than a name."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from typing import Any, ClassVar, Self


@dataclass(frozen=True)
class Tally:
    """Its fields are text or whole numbers. Stored runs hold its label, so that must not change."""

    group: ClassVar[str]
    separator: ClassVar[str] = ":"

    def __str__(self) -> str:
        return f"{self.group}:{self.separator.join(map(str, astuple(self)))}"

    @classmethod
    def among(cls, counts: Mapping[str, int]) -> Counter[Self]:
        types: list[Any] = [field.type for field in fields(cls)]
        found = Counter[Self]()
        for label in sorted(counts):
            group, _, rest = label.partition(":")
            if group == cls.group:
                texts = rest.split(cls.separator, len(types) - 1)
                found[cls(*(of(text) for of, text in zip(types, texts, strict=False)))] = counts[
                    label
                ]
        return found


@dataclass(frozen=True)
class Remark(Tally):
    """What a runtime or a property says of a call, such as which kernel took which layer."""

    group = "remark"
    unjudged = "had nothing to compare with in"
    inferred = "example= gave"
    what: str
    subject: str = ""
