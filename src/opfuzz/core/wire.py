"""Messages between opfuzz's processes: JSON, followed by the raw bytes of its arrays.

No pickle, so the two ends may have different Pythons and NumPys.
"""

import dataclasses
import importlib
import json
import socket
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from opfuzz.core.dtypes import dtype_name, numpy_dtype
from opfuzz.core.large import pool_of, steps_of, view_of

_LENGTHS = struct.Struct("<QQ")


def encode(message: object) -> bytes:
    blobs: list[bytes] = []
    size = 0

    def span(blob: bytes) -> list[int]:
        nonlocal size
        padded = blob + bytes(-len(blob) % 16)
        blobs.append(padded)
        size += len(padded)
        return [size - len(padded), len(blob)]

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if steps := steps_of(value):
                return {"$view": [pool_of(value), value.shape, steps]}
            return {"$array": [dtype_name(value), value.shape, *span(value.tobytes())]}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            return {"$bytes": span(value)}
        if dataclasses.is_dataclass(value):
            name, fields = _layout_of(type(value))  # type: ignore[arg-type]
            return {"$class": name, **{field: getattr(value, field) for field in fields}}
        raise TypeError(f"cannot send a {type(value).__name__}")

    text = json.dumps(message, default=plain).encode()
    text += b" " * (-len(text) % 16)
    return b"".join([_LENGTHS.pack(len(text), size), text, *blobs])


def decode(data: bytes) -> Any:
    text_size, _ = _LENGTHS.unpack_from(data)
    return _decode(bytearray(data[_LENGTHS.size :]), text_size)


def _decode(body: bytearray, text_size: int) -> Any:
    blobs = memoryview(body)[text_size:]

    def revive(fields: dict[str, Any]) -> Any:
        if "$array" in fields:
            dtype, shape, start, size = fields["$array"]
            return np.frombuffer(blobs[start : start + size], _dtype(dtype)).reshape(shape)
        if "$view" in fields:
            return view_of(*fields["$view"])
        if "$bytes" in fields:
            start, size = fields["$bytes"]
            return bytes(blobs[start : start + size])
        if "$class" in fields:
            return _own_dataclass(fields.pop("$class"))(**fields)
        return fields

    return json.loads(body[:text_size].decode(), object_hook=revive)


def send(channel: socket.socket, message: object) -> None:
    channel.sendall(encode(message))


def receive(channel: socket.socket) -> Any:
    """The next message. Raises EOFError when the other end has gone."""
    text_size, blob_size = _LENGTHS.unpack(_read(channel, _LENGTHS.size))
    return _decode(_read(channel, text_size + blob_size), text_size)


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        try:
            count = channel.recv_into(rest)
        except ConnectionError:
            count = 0
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return data


def name_of(function: Callable[..., Any] | str) -> str:
    return function if isinstance(function, str) else f"{function.__module__}:{function.__name__}"


@cache
def resolve(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


@cache
def _layout_of(cls: Any) -> tuple[str, tuple[str, ...]]:
    return name_of(cls), tuple(field.name for field in dataclasses.fields(cls))


@cache
def _own_dataclass(name: str) -> Any:
    if not name.startswith("opfuzz.") or not dataclasses.is_dataclass(found := resolve(name)):
        raise TypeError(f"{name} is not one of opfuzz's data classes")
    return found


@cache
def _dtype(name: str) -> np.dtype[Any]:
    # A wrong kernel may return a dtype that no op has; the property must still get to see it.
    return np.dtype(name) if name in np.sctypeDict else numpy_dtype(name)
