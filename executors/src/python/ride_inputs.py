"""Turns blocks, variables and params into what a function's annotations ask for."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import mmap
import os
import sys
from binascii import a2b_base64
from collections.abc import Callable
from typing import Any

from ride_annotations import Misuse, Shape
from ride_results import scratch_path

# A smaller file is quicker to read than to map, and then holds no descriptor.
MAPPED_BYTES_MIN = 64 << 10
# A larger file may be wanted only in part. A smaller one is mapped quicker at once than fault by fault.
POPULATED_BYTES_MAX = 1 << 20
POPULATE = getattr(mmap, "MAP_POPULATE", 0)
# A gather with more entries could use up the usual limit on descriptors.
FEW_ENTRIES = 256
BOM = b"\xef\xbb\xbf"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LAYOUTS_MAX = 1000
# Each holds a descriptor.
MAPPINGS_MAX = 128

# By digest, the least recently read first.
mappings: dict[str, mmap.mmap | None] = {}
# The shape, type and order that each .npy header has stood for. Parsing one takes longer than most uses of a small array.
layouts: dict[bytes, tuple[Any, Any, str]] = {}


def to_bytes(block: Any) -> bytes:
    if type(block) is str:
        return a2b_base64(block)
    with open(path_of_file(block), "rb") as file:
        return file.read()


def to_memoryview(block: Any) -> memoryview:
    if type(block) is str or block["size"] < MAPPED_BYTES_MIN:
        return memoryview(to_bytes(block))
    if block["size"] > POPULATED_BYTES_MAX:
        return memoryview(map_file(block, 0))
    digest = block["digest"]
    is_wanted_again = digest in mappings
    mapping = mappings.pop(digest, None)
    if mapping is None or mapping.closed:
        mapping = map_file(block, POPULATE)
    if len(mappings) >= MAPPINGS_MAX:
        del mappings[next(iter(mappings))]
    # A mapping keeps a freed block on the disk, so none is kept of a block that is read once.
    mappings[digest] = mapping if is_wanted_again else None
    return memoryview(mapping)


def map_file(block: dict[str, Any], flags: int) -> mmap.mmap:
    descriptor = os.open(path_of_file(block), os.O_RDONLY)
    try:
        return mmap.mmap(descriptor, 0, mmap.MAP_SHARED | flags, mmap.PROT_READ)
    finally:
        os.close(descriptor)


def to_default(block: Any) -> Any:
    return to_path(block) if type(block) is dict and block["folder"] else to_memoryview(block)


def to_str(block: Any) -> str:
    data = to_bytes(block)
    return (data[3:] if data.startswith(BOM) else data).decode()


def to_int(block: Any) -> int:
    try:
        return int(a2b_base64(block))
    except (TypeError, ValueError):
        return int(to_str(block))


def to_bool(block: Any) -> bool:
    return truth(to_str(block))


def to_path(block: Any) -> Any:
    from pathlib import Path

    if type(block) is not str and os.statvfs(block["path"]).f_flag & os.ST_RDONLY:
        return Path(block["path"])
    # Only a path lets a function harm a stored block, so only here does a worker without the mount copy one.
    import shutil

    path = Path(scratch_path())
    if type(block) is str:
        path.write_bytes(a2b_base64(block))
        path.chmod(0o444)
    elif block["folder"]:
        shutil.copytree(block["path"], path, symlinks=True)
    else:
        shutil.copy(block["path"], path)
    return path


def to_array(block: Any) -> Any:
    numpy = sys.modules.get("numpy") or importlib.import_module("numpy")
    data = to_memoryview(block)
    if len(data) < 10 or bytes(data[:6]) != b"\x93NUMPY":
        raise ValueError("it is not in the .npy format")
    # Later versions of the format are for rare types. No header of theirs is remembered.
    header = bytes(data[: 10 + data[8] + 256 * data[9]]) if data[6] == 1 else b""
    layout = layouts.get(header)
    if layout:
        # If the block is too short, numpy.load says so.
        with contextlib.suppress(TypeError):
            return numpy.ndarray(layout[0], layout[1], data, len(header), None, layout[2])
    is_mapped = len(data) >= MAPPED_BYTES_MIN
    if is_mapped:
        keep_freed_memory()
    array = numpy.asarray(numpy.load(block["path"], "r") if is_mapped else numpy.load(io.BytesIO(data)))
    array.flags.writeable = False
    if header and array.size and not array.dtype.names:
        if len(layouts) >= LAYOUTS_MAX:
            layouts.clear()
        layouts[header] = array.shape, array.dtype, "C" if array.flags.c_contiguous else "F"
    return array


@functools.lru_cache(maxsize=None)
def keep_freed_memory() -> None:
    """Otherwise glibc hands each closure's temporary arrays back to the kernel, and the next one faults them in again.

    These are the thresholds that it reaches by itself once it has freed a block of 32 MiB.
    """
    if any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        return
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        set_option = ctypes.CDLL(None).mallopt
        set_option(M_MMAP_THRESHOLD, 32 << 20)
        set_option(M_TRIM_THRESHOLD, 64 << 20)


def path_of_file(block: dict[str, Any]) -> str:
    if block["folder"]:
        raise ValueError("it is a folder, which only a Path can stand for")
    return str(block["path"])


def truth(value: int | str) -> bool:
    word = str(value).strip().lower()
    return word == "true" if word in ("true", "false") else int(word) != 0


READERS: dict[str, Callable[[Any], Any]] = {
    "": to_default,
    "memoryview": to_memoryview,
    "bytes": to_bytes,
    "bytearray": lambda block: bytearray(to_bytes(block)),
    "str": to_str,
    "int": to_int,
    "float": lambda block: float(to_str(block)),
    "bool": to_bool,
    "Path": to_path,
    "ndarray": to_array,
}


def decoder(shape: Shape, local: str, parameter: str) -> Callable[[Any], Any]:
    """Gives what decodes one input, which may be a gather."""
    is_many = shape.name in ("list", "tuple", "dict")
    item = shape.argument(1 if shape.name == "dict" else 0) if is_many else shape
    read = READERS.get(item.name)
    if read is None:
        raise Misuse(
            f"the input {local} cannot be decoded as {item.name}, the annotation of `{parameter}`; use "
            "memoryview, bytes, str, int, float, bool, Path or numpy.ndarray, "
            "or for a gather a list or dict of one"
        )

    def unreadable(name: str, error: Exception) -> Misuse:
        return Misuse(f"cannot read the input {name} as {item.name or 'memoryview'}: {str(error)[:300]}")

    def decode(block: Any) -> Any:
        if type(block) is list:
            return gather(block)
        if is_many:
            raise Misuse(f"`{parameter}` is annotated as a {shape.name}, but the input {local} is no gather")
        try:
            return read(block)
        except (ValueError, OSError, ImportError) as error:
            raise unreadable(local, error) from None

    def gather(entries: list[dict[str, Any]]) -> Any:
        if shape.name and not is_many:
            raise Misuse(f"the input {local} is a gather, so annotate `{parameter}` as list[{shape.name}]")
        if len(entries) > FEW_ENTRIES:
            allow_all_descriptors()
        values = []
        for entry in entries:
            try:
                values.append(read(entry["block"]))
            except (ValueError, OSError, ImportError) as error:
                raise unreadable(f"{local}/{dotted(entry['segments'])}", error) from None
        if shape.name != "dict":
            return tuple(values) if shape.name == "tuple" else values
        key = dotted if shape.argument(0).name == "str" else natural_key
        return {key(entry["segments"]): value for entry, value in zip(entries, values)}

    return decode


def dotted(segments: list[int | str]) -> Any:
    return ".".join(map(str, segments))


def natural_key(segments: list[int | str]) -> Any:
    return segments[0] if len(segments) == 1 else tuple(segments)


def allow_all_descriptors() -> None:
    import resource

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def as_text(value: Any) -> str:
    return ",".join(map(str, value)) if type(value) is list else str(value)


def as_path(value: Any) -> os.PathLike[str]:
    from pathlib import Path

    return Path(as_text(value))


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": int,
    "float": float,
    "str": as_text,
    "bool": truth,
    "Path": as_path,
}


def converter(shape: Shape, name: str) -> Callable[[Any], Any] | None:
    """Gives what converts a variable or param, unless it is passed as it is."""
    is_many = shape.name in ("list", "tuple")
    item = shape.argument(0) if is_many else shape
    one = CONVERTERS.get(item.name)
    if one is None and not is_many:
        # A param's list is shared by all closures, and a function may change its own.
        return None if name.islower() else lambda value: list(value) if type(value) is list else value

    def convert(value: Any) -> Any:
        try:
            if one and not is_many:
                return one(value)
            parts = value if type(value) is list else value.split(",") if type(value) is str else [value]
            return (tuple if shape.name == "tuple" else list)(map(one, parts) if one else parts)
        except (TypeError, ValueError):
            raise Misuse(f"`{name}` is annotated as {item.name}, but is {value!r}") from None

    return convert
