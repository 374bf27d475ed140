"""Case files: versioned JSON with concrete values. Loading one never runs code."""

import base64
import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opfuzz.case import EARLIER, Case
from opfuzz.core.dtypes import Array, cast, dtype_name, is_float, numpy_dtype
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.files import as_text, read_bytes, write_whole
from opfuzz.core.large import MOST_ELEMENTS, pool_of, steps_of, view_of
from opfuzz.core.layout import KINDS, RECORDED, Layout, geometry
from opfuzz.findings.case_marks import FORMAT, MOST_FILE_BYTES, has_mark, is_cut_short
from opfuzz.findings.failure import Failure

VERSION = 1
MOST_TENSOR_BYTES = 512 * 2**20
EXCUSED = "known"
"""The folder of a run that holds what known bugs excused. Those are no findings."""
_MOST_LISTED = 256
_MOST_LISTS, _MOST_VALUES, _MOST_DEPTH = 200_000, 4_000_000, 64


@dataclass(frozen=True, kw_only=True, eq=False)
class CaseFile:
    case: Case
    target: str | None = None
    """None for a seed, which runs on every target that has the op."""
    property: str = "parity"
    history: Sequence[Case] = ()
    """Cases that must run first, in the same worker."""
    tries: int = 1
    """How often to run a case that fails only sometimes."""
    id: str = ""
    failure: Failure | None = None
    """What was seen. Replay judges afresh and does not use it."""
    notes: Sequence[str] = ()
    environment: Mapping[str, Any] = field(default_factory=dict)


def plain_id(name: str) -> str:
    """Fit for a file's name. A known bug's id may be any text."""
    return re.sub(r"[^\w-]", "_", name)


def dumps(stored: CaseFile) -> str:
    failure = stored.failure and {
        **{key: getattr(stored.failure, key) for key in ("kind", "message", "symptom", "facts")},
        "evidence": {name: _tensor_json(v) for name, v in stored.failure.evidence.items()},
    }
    document = {
        "format": FORMAT,
        "version": VERSION,
        "id": plain_id(stored.id),
        "target": stored.target,
        "property": stored.property,
        **_case_json(stored.case),
        "history": [_case_json(case) for case in stored.history],
        "tries": stored.tries,
        "failure": failure,
        "notes": list(stored.notes),
        "environment": stored.environment,
    }
    return _pretty(_strict(document)) + "\n"


def save(stored: CaseFile, path: Path) -> None:
    write_whole(path, dumps(stored).encode())


def load(path: Path) -> CaseFile:
    if len(raw := read_bytes(path, MOST_FILE_BYTES + 1)) > MOST_FILE_BYTES:
        raise OpfuzzError(f"{path} is too large for a case file, which may take 64 MB")
    return loads(as_text(raw, path), str(path))


def _parse(text: str, name: str) -> Any:
    """Python needs up to 30 times a text's size for its lists, so they are counted first."""
    if text.count("[") + text.count("{") > _MOST_LISTS or text.count(",") > _MOST_VALUES:
        raise OpfuzzError(
            f"{name} is too large for a case file, which may hold {_MOST_LISTS:,} lists and "
            f"{_MOST_VALUES:,} listed values"
        )
    too_deep = OpfuzzError(f"{name} is nested more than {_MOST_DEPTH} deep, which no case file is")
    try:
        document = json.loads(text, object_hook=_revive)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        problem = "is truncated or is not valid JSON" if text.strip() else "is empty"
        raise OpfuzzError(f"{name} {problem}: {error}") from None
    level = [document]
    for _ in range(_MOST_DEPTH):
        parts = (p.values() if type(p) is dict else p for p in level if type(p) in (dict, list))
        level = [item for part in parts for item in part if type(item) in (dict, list)]
    if level:
        raise too_deep
    return document


def loads(text: str, name: str = "the case file") -> CaseFile:
    document = _parse(text, name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise OpfuzzError(f'{name} is not an opfuzz case file: it lacks "format": "{FORMAT}"')
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise OpfuzzError(
            f"{name} has format version {version}, which is newer than this opfuzz reads "
            f"(version {VERSION}); upgrade opfuzz"
        )
    try:
        if version != VERSION:
            raise ValueError(f"{version!r} is no format version")
        return _read_document(document)
    except KeyError as error:
        raise OpfuzzError(f"{name} is damaged: it lacks {error}") from None
    except (OpfuzzError, ValueError, TypeError, AttributeError, OverflowError, zlib.error) as error:
        raise OpfuzzError(f"{name} is damaged: {error}") from None


def case_files_in(folder: Path) -> list[Path]:
    """The case files at or below a folder. Other JSON, such as a run's summary, is passed over."""
    excused = {run.parent / EXCUSED for run in folder.rglob("campaign.db")}
    found = (path for path in sorted(folder.rglob("*.json")) if path.parent not in excused)
    return [path for path in found if path.is_file() and (has_mark(path) or is_cut_short(path))]


def _typed(document: Mapping[str, Any], key: str, kind: Any, default: Any) -> Any:
    value = document.get(key, default)
    if not isinstance(value, kind):
        raise ValueError(f"{key} cannot be {str(value)[:40]!r}")
    return value


def _count(document: Mapping[str, Any], key: str, most: int) -> int:
    value: int = _typed(document, key, int, 1)
    if not 1 <= value <= most:
        raise ValueError(f"{key} must be from 1 to {most}, not {value}")
    return value


def _read_document(document: Mapping[str, Any]) -> CaseFile:
    room = [MOST_TENSOR_BYTES]
    seen = _typed(document, "failure", dict | None, None)
    failure = seen and Failure(
        _typed(seen, "kind", str, None),
        _typed(seen, "message", str, ""),
        _typed(seen, "symptom", str, ""),
        _typed(seen, "facts", dict, {}),
        {name: _read_tensor(name, t, room) for name, t in seen.get("evidence", {}).items()},
    )
    identifier = _typed(document, "id", str, "")
    if identifier != plain_id(identifier):
        raise ValueError(f"id cannot be {identifier!r}")
    return CaseFile(
        case=_read_case(document, room),
        target=_typed(document, "target", str | None, None),
        property=_typed(document, "property", str, "parity"),
        history=[_read_case(case, room) for case in _typed(document, "history", list, [])],
        tries=_count(document, "tries", 100_000),
        id=identifier,
        failure=failure or None,
        notes=[str(note) for note in _typed(document, "notes", list, [])],
        environment=_typed(document, "environment", dict, {}),
    )


def _case_json(case: Case) -> dict[str, Any]:
    # A list, since the order is the op's and tools that format JSON may sort keys.
    tensors = [
        {"name": name, **_tensor_json(values)}
        | ({"layout": asdict(case.layouts[name])} if name in case.layouts else {})
        for name, values in case.tensors.items()
    ]
    plan = {key: _case_json(v) if isinstance(v, Case) else v for key, v in case.plan.items()}
    rest = {"attrs": dict(case.attrs), "threads": case.threads, "plan": plan}
    return {"op": case.op, "tensors": tensors, **rest}


def _read_case(document: Mapping[str, Any], room: list[int]) -> Case:
    tensors, layouts = {}, {}
    for entry in _typed(document, "tensors", list, None):
        name = _typed(entry, "name", str, None)
        tensors[name] = values = _read_tensor(name, entry, room)
        if "layout" in entry:
            layouts[name] = layout = Layout(**entry["layout"])
            if layout.kind not in (*KINDS, RECORDED) or not layout.fits(values.shape):
                raise ValueError(f"{name} cannot have the layout {entry['layout']}")
            if layout.kind == RECORDED or not steps_of(values):
                _reserve(name, geometry(values.shape, layout).storage_size * values.itemsize, room)
    case = Case(
        _typed(document, "op", str, None),
        tensors,
        _typed(document, "attrs", dict, {}),
        threads=_count(document, "threads", 1024),
        plan=_typed(document, "plan", dict, {}),
    )
    if (earlier := _typed(case.plan, EARLIER.name, dict | None, None)) is not None:
        case = EARLIER.set(case, _read_case(earlier, room))
    return case.with_layouts(layouts)


def _tensor_json(values: Array) -> dict[str, Any]:
    name = dtype_name(values)
    head = {"dtype": name, "shape": list(values.shape)}
    if steps := steps_of(values):
        return {**head, "steps": list(steps), "pool": _tensor_json(pool_of(values))}
    if values.size > _MOST_LISTED:
        little = values.astype(values.dtype.newbyteorder("<"), copy=False)
        return {**head, "zlib": base64.b64encode(zlib.compress(little.tobytes())).decode()}
    if not is_float(name):
        return {**head, "values": values.ravel().tolist()}
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64).ravel().tolist()
    return {**head, "values": [v if math.isfinite(v) else str(v) for v in wide]}


def _reserve(name: str, size: int, room: list[int]) -> None:
    room[0] -= size
    if room[0] < 0:
        raise ValueError(f"{name} is too large: {size} bytes, and a file's tensors may take 512 MB")


def _read_tensor(name: str, entry: Mapping[str, Any], room: list[int]) -> Array:
    dtype, shape = numpy_dtype(entry["dtype"]), entry["shape"]
    if not all(type(side) is int and side >= 0 for side in shape) or len(shape) > 32:
        raise ValueError(f"{name} cannot have the shape {shape}")
    count = math.prod(shape)
    if "pool" in entry:
        if not 0 < count <= MOST_ELEMENTS:
            raise ValueError(f"{name} cannot have the shape {shape}")
        return view_of(_read_tensor(name, entry["pool"], room), tuple(shape), entry["steps"])
    # Empty tensors are charged for their other sides, which an output may inherit.
    _reserve(name, math.prod(side or 1 for side in shape) * dtype.itemsize, room)
    if "zlib" in entry:
        packed = base64.b64decode(entry["zlib"])
        raw = zlib.decompressobj().decompress(packed, (count + 1) * dtype.itemsize)
        values = np.frombuffer(bytearray(raw[: len(raw) // dtype.itemsize * dtype.itemsize]), dtype)
    elif is_float(entry["dtype"]):
        values = cast([float(value) for value in entry["values"]], entry["dtype"])
    elif all(isinstance(value, int) for value in entry["values"]):
        values = np.array(entry["values"], dtype)
    else:
        raise ValueError(f"{name} must hold whole numbers")
    if values.size != count:
        raise ValueError(f"{name} has {values.size} values, but its shape {shape} needs {count}")
    return values.reshape(shape)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return (
        {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
    )


def _revive(fields: dict[str, Any]) -> Any:
    return float(str(fields["$float"])) if "$float" in fields else fields


def _pretty(value: Any, indent: str = "") -> str:
    """Indented, but with short or flat parts on one line."""
    line = json.dumps(value)
    flat = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    if flat or len(line) < 90 or not isinstance(value, dict | list):
        return line
    inner = indent + " "
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_pretty(item, inner)}" for key, item in value.items()]
    else:
        items = [_pretty(item, inner) for item in value]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{line[-1]}"
