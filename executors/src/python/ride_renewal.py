"""Gives each job a process of its own, forked from one that has started up and never runs users' code.

A fork takes a millisecond or two, where an interpreter takes fifty, and numpy a hundred more.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import select
import signal
import site
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

EXIT_SECONDS_MAX = 1


def fork_for_each_job(folder: str) -> Callable[[], None]:
    """Returns in a new process whenever a job's first request comes. That calls the result as it ends in good order."""
    stamp, is_renewed, shelf = path_stamp(), False, None
    while True:
        os.write(1, b'{"protocol":1,"renews":true}\n')
        gc.freeze()
        select.select([0], [], [])
        # The request is still unread, so it goes to another worker.
        if is_renewed and stamp != path_stamp():
            os._exit(0)
        heard, told = os.pipe()
        child = os.fork()
        if not child:
            os.close(heard)
            # The node may have made it anew.
            os.chdir(folder)
            if shelf:
                sys.meta_path.insert(0, shelf)
            return lambda: bow_out(told)
        os.close(told)
        status = os.waitpid(child, 0)[1]
        # A process that the child started may still hold the pipe.
        word = os.read(heard, 16) if select.select([heard], [], [], 0)[0] else b""
        os.close(heard)
        if not word:
            end_as(status)
        is_renewed = True
        # With more threads than one, it could not be forked safely.
        if word == b"numpy" and not shelf and os.environ.get("OPENBLAS_NUM_THREADS") == "1":
            with contextlib.suppress(ImportError):
                shelf = Shelf()


def path_stamp() -> list[int | None]:
    """Changes when a package is installed or removed."""
    folders = [*sys.path[1:], site.getusersitepackages()]
    return [os.stat(folder).st_mtime_ns if os.path.isdir(folder) else None for folder in folders]


class Shelf:
    """Holds numpy ready but out of sight, for the import that would find the same files. A job may bring its own."""

    def __init__(self) -> None:
        self.numpy = importlib.import_module("numpy")
        self.spec = self.numpy.__spec__
        names = [name for name in sys.modules if name.partition(".")[0] == "numpy"]
        self.modules = {name: sys.modules.pop(name) for name in names}

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "numpy" or name in sys.modules:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if (
            spec
            and spec.origin
            and os.path.realpath(spec.origin) == os.path.realpath(self.numpy.__file__ or "")
        ):
            loader: Any = self
            spec.loader = loader
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self.numpy

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self.spec
        sys.modules.update(self.modules)
        if "numpy.random" in self.modules:
            self.modules["numpy.random"].seed()


def bow_out(told: int) -> None:
    """What the exit prints belongs in no closure's log, least of all one of the next job."""
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)
    os.dup2(nothing, 2)
    os.write(told, b"numpy" if "numpy" in sys.modules else b"plain")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(EXIT_SECONDS_MAX)


def end_as(status: int) -> NoReturn:
    """The node learns how the child ended from how this process does."""
    if os.WIFSIGNALED(status):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError, ValueError):
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
