"""Draws the solver's arrays as PNG, joins those in an animated PNG, and judges whether the run has diverged."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterator

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# In metres. No real wave is this high.
WAVE_MAX = 100.0
# The colours of the sea reach this far above and below its level.
SCALE = 2.0
SEA_SHADES, LAND_SHADES = 201, 40
LAND, BROKEN = SEA_SHADES, SEA_SHADES + LAND_SHADES

Colour = tuple[int, int, int]


def ramp(count: int, *stops: Colour) -> Iterator[int]:
    for shade in range(count):
        place = shade / (count - 1) * (len(stops) - 1)
        low = min(int(place), len(stops) - 2)
        yield from (round(a + (b - a) * (place - low)) for a, b in zip(stops[low], stops[low + 1]))


PALETTE = bytes(
    [
        *ramp(SEA_SHADES, (8, 29, 88), (44, 110, 176), (205, 226, 240), (244, 150, 90), (150, 10, 30)),
        *ramp(LAND_SHADES, (128, 160, 100), (110, 90, 60)),
        *(255, 0, 255),
    ]
)


def shade(height: float, depth: float) -> int:
    if depth <= 5:
        return LAND + min(max(round(-depth / 25), 0), LAND_SHADES - 1)
    if not math.isfinite(height):
        return BROKEN
    return round((math.tanh(2 * height / SCALE) + 1) / 2 * (SEA_SHADES - 1))


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def chunks(picture: bytes) -> dict[bytes, bytes]:
    found, at = {}, len(SIGNATURE)
    while at < len(picture):
        length, kind = struct.unpack_from(">I4s", picture, at)
        found[kind] = picture[at + 8 : at + 8 + length]
        at += length + 12
    return found


def head(shape: bytes) -> bytes:
    return SIGNATURE + chunk(b"IHDR", shape) + chunk(b"PLTE", PALETTE)


def draw(heights: memoryview, depths: memoryview) -> bytes:
    columns, rows = struct.unpack_from("ii", heights)
    pixels = bytes(map(shade, heights[8:].cast("f"), depths[8:].cast("f")))
    lines = b"".join(b"\0" + pixels[row * columns : (row + 1) * columns] for row in range(rows))
    shape = struct.pack(">IIBBBBB", columns, rows, 8, 3, 0, 0, 0)
    return head(shape) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def animate(last_line: str, pictures: list[bytes]) -> bytes:
    frames = [chunks(picture) for picture in pictures]
    shape = frames[0][b"IHDR"]
    parts = [head(shape), chunk(b"acTL", struct.pack(">II", len(frames), 0))]
    for n, frame in enumerate(frames):
        # Each is shown for an eighth of a second. The first one's pixels take no number in the sequence.
        control = struct.pack(">I", max(2 * n - 1, 0)) + shape[:8] + struct.pack(">IIHHBB", 0, 0, 1, 8, 0, 0)
        pixels = frame[b"IDAT"]
        parts.append(chunk(b"fcTL", control))
        parts.append(chunk(b"fdAT", struct.pack(">I", 2 * n) + pixels) if n else chunk(b"IDAT", pixels))
    return b"".join([*parts, chunk(b"IEND", b"")])


def judge(line: str, step: int, wave: str) -> str | None:
    """None leaves the optional result unwritten."""
    return None if float(wave) < WAVE_MAX else f"the highest wave is {wave} m at step {step}\n"
