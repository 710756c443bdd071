"""Turns what a function returns into the JSON of its results."""

from __future__ import annotations

import inspect
import io
import itertools
import json
import operator
import os
import sys
from binascii import b2a_base64
from collections.abc import Callable, Mapping
from typing import Any

from ride_annotations import Misuse

SCRATCH = os.environ.get("RIDE_SCRATCH", "")
# A result in a file ends its batch, which costs more than base64 does up to about this size.
INLINE_BYTES_MAX = 32 << 10
# numpy writes a larger array best, since it first reserves the room.
JOINED_BYTES_MAX = 16 << 20
HEADERS_MAX = 1000

# The .npy header of each type and shape of plain array. Making one takes longer than writing a small array.
headers: dict[tuple[str, tuple[int, ...]], bytes] = {}
numbers = itertools.count()


def scratch_path() -> str:
    return f"{SCRATCH}/{next(numbers)}"


def encoder(results: list[dict[str, Any]]) -> Callable[[Any], bytes]:
    names = " ".join(result["local"] for result in results)
    is_plain = len(results) == 1 and not results[0]["scatter"]

    def encode(value: Any) -> bytes:
        if is_plain:
            if type(value) is int:
                return b'"%b"' % b2a_base64(b"%d\n" % value, newline=False)
            if type(value) is bytes:
                return of_bytes(value)
        if inspect.iscoroutine(value):
            import asyncio

            value = asyncio.run(value)
        values = value if isinstance(value, tuple) else (None,) * len(results) if value is None else (value,)
        if len(values) != len(results):
            given = f"a tuple of {len(values)}" if isinstance(value, tuple) else f"one {type(value).__name__}"
            wanted = f"{len(results)} ({names})" if results else "none"
            raise Misuse(f"the function returned {given}, but the results of its rule are {wanted}")
        return b",".join(
            (scatter if result["scatter"] else block)(value, result["local"])
            for value, result in zip(values, results)
        )

    return encode


def scatter(value: Any, local: str) -> bytes:
    if value is None or isinstance(value, os.PathLike):
        return block(value, local)
    if not isinstance(value, (list, Mapping)) and not inspect.isgenerator(value):
        raise Misuse(f"the result {local} is a scatter, so it needs a list or a dict, not {kind_of(value)}")
    entries: dict[str, bytes] = {}
    for key, entry in value.items() if isinstance(value, Mapping) else enumerate(value):
        try:
            name = str.__str__(key) if isinstance(key, str) else str(int(operator.index(key)))
        except TypeError:
            raise Misuse(f"the scatter {local} has the key {key!r}, which is neither int nor str") from None
        if name in entries:
            raise Misuse(f"the scatter {local} has two keys that spell {name}")
        entries[name] = block(entry, f"{local}/{name}")
    return b'{"entries":{%b}}' % b",".join(b"%b:%b" % (quote(name), entry) for name, entry in entries.items())


def block(value: Any, local: str) -> bytes:
    if value is None:
        return b"null"
    if isinstance(value, str):
        try:
            return of_bytes(value.encode())
        except UnicodeEncodeError as error:
            raise Misuse(f"cannot encode the result {local}: {error}") from None
    if isinstance(value, bytes):
        return of_bytes(value)
    if isinstance(value, int):
        return of_bytes(b"%d\n" % value)
    if isinstance(value, float):
        return of_bytes(b"%r\n" % float(value))
    if isinstance(value, os.PathLike):
        # The node must take it before the next closure can change it.
        os.utime(SCRATCH)
        return of_path(os.path.join(os.getcwd(), os.fsdecode(value)))
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        return of_array(numpy, value, local)
    if numpy and isinstance(value, numpy.generic):
        if value.dtype.kind in "biuf":
            return block(float(value) if value.dtype.kind == "f" else int(value), local)
    else:
        try:
            view = memoryview(value)
        except TypeError:
            pass
        else:
            return of_bytes(view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes())
    if isinstance(value, (list, dict)) and "/" not in local:
        hint = f"only a scatter, such as {local}.*, takes one"
    else:
        hint = "return bytes, str, int, float, bool, a Path or a numpy array"
    raise Misuse(f"cannot encode {kind_of(value)} as the result {local}; {hint}")


def of_bytes(data: bytes | memoryview) -> bytes:
    if len(data) <= INLINE_BYTES_MAX:
        return b'"%b"' % b2a_base64(data, newline=False)
    return of_parts(data)


def of_parts(*parts: bytes | memoryview) -> bytes:
    path = scratch_path()
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        # One write lets the page cache take large pages.
        written = os.writev(descriptor, parts)
        for part in parts:
            while written < len(part):
                written += os.write(descriptor, memoryview(part)[written:])
            written -= len(part)
    finally:
        os.close(descriptor)
    return of_path(path)


def of_array(numpy: Any, array: Any, local: str) -> bytes:
    if array.dtype.hasobject or hasattr(array, "mask"):
        raise Misuse(f"cannot encode the result {local}: the .npy format holds no Python objects or masks")
    is_plain = type(array) is numpy.ndarray and array.dtype.kind in "biufc" and array.flags.c_contiguous
    if is_plain and array.dtype.names is None and 0 < array.nbytes <= JOINED_BYTES_MAX:
        header, data = header_of(numpy, array), array.reshape(-1).view("B").data
        return of_bytes(header + data) if len(data) <= INLINE_BYTES_MAX else of_parts(header, data)
    if array.nbytes <= INLINE_BYTES_MAX:
        buffer = io.BytesIO()
        numpy.save(buffer, array)
        return of_bytes(buffer.getvalue())
    path = scratch_path()
    with open(path, "wb") as file:
        numpy.save(file, array)
    return of_path(path)


def header_of(numpy: Any, array: Any) -> bytes:
    key = array.dtype.str, array.shape
    if key not in headers:
        if len(headers) >= HEADERS_MAX:
            headers.clear()
        buffer, npy = io.BytesIO(), numpy.lib.format
        npy.write_array_header_1_0(buffer, npy.header_data_from_array_1_0(array))
        headers[key] = buffer.getvalue()
    return headers[key]


def of_path(path: str) -> bytes:
    return b'{"path":%b}' % quote(path)


def quote(text: str) -> bytes:
    try:
        return json.dumps(text, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Misuse(f"the name {text!a} is not UTF-8") from None


def kind_of(value: object) -> str:
    return f"a value of type {type(value).__name__}"
