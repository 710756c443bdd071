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
import sys
from collections.abc import Callable
from typing import NoReturn

EXIT_SECONDS_MAX = 1


def fork_for_each_job(folder: str) -> Callable[[], None]:
    """Returns in a new process whenever a job's first request comes. That calls the result as it ends in good order."""
    stamp = None
    while True:
        os.write(1, b'{"protocol":1,"renews":true}\n')
        gc.freeze()
        select.select([0], [], [])
        # The request is still unread, so it goes to another worker.
        if stamp and stamp != numpy_stamp():
            os._exit(0)
        heard, told = os.pipe()
        child = os.fork()
        if not child:
            os.close(heard)
            # The node may have made it anew.
            os.chdir(folder)
            if "numpy.random" in sys.modules:
                sys.modules["numpy.random"].seed()
            return lambda: bow_out(told)
        os.close(told)
        status = os.waitpid(child, 0)[1]
        # A process that the child started may still hold the pipe.
        word = os.read(heard, 16) if select.select([heard], [], [], 0)[0] else b""
        os.close(heard)
        if not word:
            end_as(status)
        # With more threads than one, it could not be forked safely.
        if word == b"numpy" and not stamp and os.environ.get("OPENBLAS_NUM_THREADS") == "1":
            importlib.import_module("numpy")
            stamp = numpy_stamp()


def numpy_stamp() -> tuple[int, int] | None:
    """Changes when numpy is installed anew."""
    try:
        status = os.stat(sys.modules["numpy"].__file__ or "")
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def bow_out(told: int) -> None:
    """What the exit prints belongs in no closure's log, least of all one of the next job."""
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)
    os.dup2(nothing, 2)
    file = getattr(sys.modules.get("numpy"), "__file__", None)
    os.write(told, b"numpy" if file and not file.startswith(os.environ["RIDE_CODE"]) else b"plain")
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
