"""Inputs come by position, and variables and params by name. A list of primes is a block of 64-bit integers."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from itertools import compress
from math import isqrt


def survivors(start: int, end: int, divisors: Iterable[int]) -> bytes:
    start = max(start, 2)
    marks = bytearray([1]) * (end - start)
    for divisor in divisors:
        first = max(divisor * divisor, start + -start % divisor)
        marks[first - start :: divisor] = bytes(len(range(first, end, divisor)))
    return array("q", compress(range(start, end), marks)).tobytes()


def small_primes(LIMIT: int) -> bytes:
    end = isqrt(LIMIT) + 1
    return survivors(2, end, range(2, isqrt(end) + 1))


def sieve(small: memoryview, part: int, LIMIT: int, PARTS: int) -> bytes:
    return survivors(LIMIT * part // PARTS, LIMIT * (part + 1) // PARTS, small.cast("q"))


def report(parts: list[bytes], LIMIT: int) -> str:
    primes = array("q", b"".join(parts))
    gap = max((primes[at] - primes[at - 1] for at in range(1, len(primes))), default=0)
    return f"{len(primes)} primes below {LIMIT}; the widest gap is {gap}\n"
