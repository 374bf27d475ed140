"""Adding case files to the regression folder: findings, and seeds from a user's own tensors."""

import hashlib
import re
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opfuzz import casefile
from opfuzz.case import Case
from opfuzz.casefile import CaseFile
from opfuzz.catalogue import catalogue
from opfuzz.dtypes import Array, dtype_name, numpy_dtype
from opfuzz.errors import InvalidCall, OpfuzzError, Unsupported, unknown_name
from opfuzz.op import KernelOp
from opfuzz.registry import load_file
from opfuzz.search.cells import ops_of
from opfuzz.settings import Settings


def find_case_file(name: str, settings: Settings) -> Path:
    """A path, or the start of the id of a finding in the output folder."""
    if Path(name).exists():
        return Path(name)
    folders = [Path(settings.out, "findings"), *sorted(Path.cwd().glob("*/findings"))]
    for folder in folders if re.fullmatch(r"\w+", name) else ():
        matches = sorted(folder.glob(f"{name}*.json"))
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
    """Save under a name that says what it is. Another case is never overwritten."""
    text = casefile.dumps(stored)
    parts = (stored.case.op, stored.target or "seed", stored.id or _digest(stored))
    stem = re.sub(r"[^\w-]", "_", "-".join(parts))
    path = folder / f"{stem}.json"
    if path.exists() and _digest(casefile.load(path)) != _digest(stored):
        path = folder / f"{stem}-{_digest(stored)}.json"
    if len(text) > casefile.MOST_FILE_BYTES:
        raise OpfuzzError("the tensors are too large for a case file, which may take 64 MB")
    casefile.write_whole(path, text.encode())
    return path


def _digest(stored: CaseFile) -> str:
    inputs = replace(stored, failure=None, notes=(), environment={})
    return hashlib.sha256(casefile.dumps(inputs).encode()).hexdigest()[:8]


def read_tensors(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > casefile.MOST_TENSOR_BYTES:
            raise ValueError(f"it holds {size} bytes, and a case may take 512 MB")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: arrays[name] for name in arrays.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise OpfuzzError(f"cannot read {path} as an .npz file: {error}") from None


def seed_from(
    op_name: str, tensors: Mapping[str, Array], attrs: Mapping[str, Any], settings: Settings
) -> CaseFile:
    """A case for every target, after checking that it is a valid call."""
    ops = dict(catalogue())
    for path in settings.kernels:
        ops |= {name: op for target in load_file(path) for name, op in ops_of(target).items()}
    if not isinstance(op := ops.get(op_name), KernelOp):
        raise unknown_name("op", op_name, [n for n, o in ops.items() if isinstance(o, KernelOp)])
    case = Case(op_name, _in_order(op, {n: _plain(n, v) for n, v in tensors.items()}), attrs)
    try:
        op.check_signature(case)
        op.check_valid(case)
    except (InvalidCall, TypeError) as rule:
        raise OpfuzzError(f"that is not a valid call of {op_name}: {rule}") from None
    except Unsupported as reason:
        raise OpfuzzError(f"that call of {op_name} cannot be judged: {reason}") from None
    return CaseFile(case=case)


def _plain(name: str, values: Array) -> Array:
    values = np.asarray(values)
    if values.dtype == np.dtype("V2"):  # how np.savez stores bfloat16
        values = values.view(numpy_dtype("bfloat16"))
    try:
        return np.array(values, numpy_dtype(dtype_name(values)), order="C")
    except OpfuzzError as error:
        raise OpfuzzError(f"the tensor {name}: {error}") from None


def _in_order(op: KernelOp, tensors: dict[str, Array]) -> dict[str, Array]:
    """By the op's own names and order. Arrays that were saved without names go by position."""
    if (names := op.tensor_names()) is None:
        return tensors
    if all(name.startswith("arr_") for name in tensors) and len(tensors) <= len(names):
        return dict(zip(names, tensors.values(), strict=False))
    if unknown := [name for name in tensors if name not in names]:
        raise OpfuzzError(
            f"{unknown_name('tensor', unknown[0], names)} ({op.name} takes {', '.join(names)})"
        )
    if missing := [name for name in names[: len(tensors)] if name not in tensors]:
        raise OpfuzzError(f"{op.name} also needs the tensor {missing[0]}")
    return {name: tensors[name] for name in names if name in tensors}
