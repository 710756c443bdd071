"""What a call may change in the interpreter, and the next must not find: the environment, and threads."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import ride_inputs


def environment_setter() -> Callable[[bytes], object]:
    """Gives what sets `NAME=VALUE` for C code and child processes, for as long as those bytes live."""
    try:
        import ctypes

        return ctypes.PyDLL(None).putenv
    except (ImportError, OSError, AttributeError):
        # Second best, since the C library keeps every value that it was ever given in this way.
        return lambda entry: os.putenv(*entry.split(b"=", 1))


class Environment:
    """The params and variables of the code that is running, as environment variables."""

    def __init__(self) -> None:
        self.put = environment_setter()
        self.mirror: dict[bytes, bytes] = vars(os.environ)["_data"]
        self.entries: dict[bytes, bytes] = {}
        self.hidden: dict[bytes, bytes | None] = {}
        self.changed: dict[bytes, bytes | None] = {}
        self.names: list[bytes] = []
        self.watch(os.environ)
        self.watch(os.environb)

    def enter(self, code: dict[str, Any]) -> None:
        self.restore(self.hidden)
        self.names = [name.encode() for name in code["variables"]]
        given = {**code["params"], "RIDE_JOB": code["job"]}
        params = {name.encode(): ride_inputs.as_text(value) for name, value in given.items()}
        self.hidden = {name: self.mirror.get(name) for name in (*self.names, *params)}
        self.restore({name: text.encode() for name, text in params.items() if "\0" not in text})

    def bind(self, values: list[int | str]) -> None:
        for name, value in zip(self.names, values):
            self.mirror[name] = text = str(value).encode()
            entry = name + b"=" + text
            self.put(entry)
            self.entries[name] = entry

    def watch(self, mapping: Any) -> None:
        """Has `os.environ` or `os.environb` note what each variable was before a call changed it."""
        base, environment = type(mapping), self

        def noting(change: Callable[..., None]) -> Callable[..., None]:
            def method(mapping: Any, name: Any, *value: Any) -> None:
                key = mapping.encodekey(name)
                before = environment.mirror.get(key)
                change(mapping, name, *value)
                # A module is imported only once, so what it sets must last.
                if not is_importing():
                    environment.changed.setdefault(key, before)

            return method

        methods = {name: noting(getattr(base, name)) for name in ("__setitem__", "__delitem__")}
        mapping.__class__ = type(base.__name__, (base,), methods)

    def restore(self, values: dict[bytes, bytes | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.unsetenv(name)
                self.mirror.pop(name, None)
            else:
                os.putenv(name, value)
                self.mirror[name] = value
        values.clear()


def is_importing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def busy_threads() -> set[Any]:
    """The threads that an exit would wait for, less those of pools, which wait for work."""
    threading = sys.modules.get("threading")
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    if not threading:
        return set()
    others = set(threading.enumerate()) - {threading.main_thread()}
    return {thread for thread in others if not thread.daemon and thread not in pooled}
