"""Adding case files to the regression folder: findings, and seeds from a user's own tensors."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import Array
from opfuzz.core.errors import InvalidCall, OpfuzzError, Unsupported, unknown_name
from opfuzz.core.files import numbered, write_whole
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.findings.case_marks import MOST_FILE_BYTES
from opfuzz.findings.casefile import CaseFile
from opfuzz.op import KernelOp
from opfuzz.registry import targets_in
from opfuzz.search.cells import ops_of
from opfuzz.seeds.tensor_files import UNNAMED, natural_order


def find_case_file(name: str, settings: Settings) -> Path:
    """A path, or the start of the id of a finding in the output folder."""
    if Path(name).exists():
        return Path(name)
    folders = [Path(settings.out, "findings"), *sorted(Path.cwd().glob("*/findings"))]
    for folder in folders if re.fullmatch(r"\w+", name) else ():
        matches = sorted(folder.glob(f"{name}*.json"))
        if (exact := folder / f"{name}.json") in matches:
            return exact
        if len(matches) > 1:
            raise OpfuzzError(f"{name} could be any of {', '.join(path.stem for path in matches)}")
        if matches:
            return matches[0]
    raise OpfuzzError(f"{name} is neither a file nor the id of a finding in {folders[0]}")


def find_case_files(names: Iterable[str | Path], settings: Settings) -> list[Path]:
    """Like `find_case_file`, where a folder stands for the case files in it."""
    paths = []
    for name in names:
        path = find_case_file(str(name), settings)
        found = casefile.case_files_in(path) if path.is_dir() else [path]
        if not found:
            raise OpfuzzError(f"there is no case file in {path}")
        paths += found
    return paths


def store(stored: CaseFile, folder: Path) -> Path:
    """Save under a name that says what it is. No file is replaced, since it may hold edits."""
    text = casefile.dumps(stored)
    if len(text) > MOST_FILE_BYTES:
        raise OpfuzzError("the tensors are too large for a case file, which may take 64 MB")
    digest = _digest(stored)
    parts = (stored.case.op, stored.target or "seed", stored.id or digest)
    stem = casefile.plain_id("-".join(parts))
    for path in chain([folder / f"{stem}.json"], numbered(folder / f"{stem}-{digest}.json")):
        if not os.path.lexists(path):
            write_whole(path, text.encode())
            break
        with suppress(OpfuzzError):  # what cannot be read is not this case
            if _digest(casefile.load(path)) == digest:
                break
    return path


def _digest(stored: CaseFile) -> str:
    inputs = replace(stored, failure=None, notes=(), environment={})
    return hashlib.sha256(casefile.dumps(inputs).encode()).hexdigest()[:8]


def seed_from(
    op_name: str, tensors: Mapping[str, Array], attrs: Mapping[str, Any], settings: Settings
) -> CaseFile:
    """A case for every target, after checking that it is a valid call."""
    ops = dict(catalogue())
    for target in targets_in(settings.kernels).values():
        ops |= ops_of(target)
    if not isinstance(op := ops.get(op_name), KernelOp):
        raise unknown_name("op", op_name, [n for n, o in ops.items() if isinstance(o, KernelOp)])
    case = op.from_outside(Case(op_name, _in_order(op, dict(tensors)), attrs))
    try:
        op.check_signature(case)
        op.check_valid(case)
    except (InvalidCall, TypeError) as rule:
        raise OpfuzzError(f"that is not a valid call of {op_name}: {rule}") from None
    except Unsupported as reason:
        raise OpfuzzError(f"that call of {op_name} cannot be judged: {reason}") from None
    return CaseFile(case=case)


def _in_order(op: KernelOp, tensors: dict[str, Array]) -> dict[str, Array]:
    """By the op's own names and order. Arrays that were saved without names go by position."""
    if unnamed := all(map(UNNAMED.fullmatch, tensors)):
        tensors = {name: tensors[name] for name in sorted(tensors, key=natural_order)}
    if (names := op.tensor_names()) is None:
        return tensors
    if unnamed and len(tensors) > len(names):
        raise OpfuzzError(f"{op.name} takes {', '.join(names)}, and not {len(tensors)} tensors")
    if unnamed:
        return dict(zip(names, tensors.values(), strict=False))
    if unknown := [name for name in tensors if name not in names]:
        raise OpfuzzError(
            f"{unknown_name('tensor', unknown[0], names)} ({op.name} takes {', '.join(names)})"
        )
    needed = [name for name in names[: len(tensors)] if name not in op.optional_tensors]
    if missing := [name for name in needed if name not in tensors]:
        raise OpfuzzError(f"{op.name} also needs the tensor {missing[0]}")
    return {name: tensors[name] for name in names if name in tensors}
