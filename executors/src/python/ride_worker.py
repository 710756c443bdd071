"""Calls users' functions for a RiDE node, by the protocol of docs/executors.md.

What runs for each closure is kept short: a few system calls, and no import or look at a signature.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import inspect
import json
import os
import select
import sys
from collections.abc import Callable, Iterator
from time import monotonic_ns
from types import CodeType
from typing import Any

import ride_inputs
import ride_modules
import ride_renewal
import ride_results
import ride_state
from ride_annotations import Misuse, shape_of

# The time of the worker's folders while they are empty. Any change in one moves it.
UNTOUCHED = 1_000_000_086
# Each published closure may have a code of its own.
PREPARED_MAX = 1000
# No file can be made in less, so a quicker call needs no look at the folders, which takes longer.
FILE_NANOS_MIN = 2_000
# Going to sleep and waking takes about as long, so a worker whose last request came sooner stays awake for the next.
VIGIL_NANOS = 60_000
# Compiled for each code, since building a list and a dict of arguments takes longer than a small function does.
CALL = """
def call(closure):
    inputs, values = closure["inputs"], closure["variables"]
    try:
        return encode(function({arguments}))
    except SystemExit as error:
        if error.code not in (None, 0):
            raise
        return encode(None)
"""


def prepare(code: dict[str, Any]) -> Callable[[dict[str, Any]], bytes]:
    """Gives what runs a closure of the code, and returns the JSON of its results."""
    function = ride_modules.function_of(code)
    inputs, variables, params = code["inputs"], code["variables"], code["params"]
    try:
        signature = inspect.signature(function)
    except ValueError:
        # Some built-in functions have none.
        signature = inspect.signature(lambda *inputs: None)
    scope = getattr(inspect.unwrap(function), "__globals__", None) or vars(ride_modules.main_module(code))

    every = list(signature.parameters.values())
    takers = [each for each in every if each.kind <= each.POSITIONAL_OR_KEYWORD][: len(inputs)]
    named = [each for each in every if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    named = [each for each in named if each not in takers and (each.name in variables or each.name in params)]
    try:
        signature.bind(*inputs, **{each.name: None for each in named})
    except TypeError as error:
        raise Misuse(
            f"{code['entry']}({', '.join(signature.parameters)}) cannot be called: {error}. "
            f"It gets its inputs ({', '.join(inputs) or 'none'}) by position, and after them "
            f"the variables and params that it names ({', '.join([*variables, *params]) or 'none'})"
        ) from None
    takers += [each for each in every if each.kind == each.VAR_POSITIONAL] * (len(inputs) - len(takers))

    names: dict[str, Any] = {"function": function, "params": params}
    arguments = []
    for position, (taker, local) in enumerate(zip(takers, inputs)):
        names[f"decode{position}"] = ride_inputs.decoder(shape_of(taker.annotation, scope), local, taker.name)
        arguments.append(f"decode{position}(inputs[{position}])")
    # A parameter's name is always an identifier.
    for position, each in enumerate(named):
        value = (
            f"values[{variables.index(each.name)}]" if each.name in variables else f"params[{each.name!r}]"
        )
        convert = names[f"convert{position}"] = ride_inputs.converter(
            shape_of(each.annotation, scope), each.name
        )
        arguments.append(f"{each.name}=convert{position}({value})" if convert else f"{each.name}={value}")
    names["encode"] = ride_results.encoder(code["results"])
    exec(compiled(", ".join(arguments)), names)  # noqa: S102
    call: Callable[[dict[str, Any]], bytes] = names["call"]
    return call


@functools.lru_cache(PREPARED_MAX)
def compiled(arguments: str) -> CodeType:
    return compile(CALL.format(arguments=arguments), "<ride>", "exec")


class Worker:
    def __init__(self) -> None:
        self.requests = os.fdopen(os.dup(0), "rb", 1 << 16)
        self.answers = os.dup(1)
        self.log = os.dup(2)
        self.nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(self.nothing, 0)
        os.dup2(2, 1)
        os.register_at_fork(after_in_child=self.leave)
        self.open_streams()

        self.folder = os.getcwd()
        self.here = os.open(".", os.O_RDONLY)
        self.scratch = os.open(ride_results.SCRATCH, os.O_RDONLY)
        self.is_tidy = False
        self.environment = ride_state.Environment()
        # Those that modules started as they were imported.
        self.threads: set[Any] = set()
        self.code: dict[str, Any] = {}
        self.call: Callable[[dict[str, Any]], bytes] | None = None
        self.calls: dict[str, Callable[[dict[str, Any]], bytes]] = {}

    def leave(self) -> None:
        """Keeps a forked child that returns from the function from speaking for the worker."""
        for descriptor in (self.requests.fileno(), self.answers, self.log):
            os.dup2(self.nothing, descriptor, inheritable=False)

    def open_streams(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os.dup2(self.log, 1)
        os.dup2(self.log, 2)
        sys.stdout = self.stdout = ride_modules.text_stream(1)
        sys.stderr = self.stderr = ride_modules.text_stream(2)

    def serve(self) -> bool:
        """Tells whether the node has asked for a renewal."""
        parse = json.JSONDecoder().raw_decode
        for line in self.lines():
            request = parse(line.decode())[0]
            if "renew" in request:
                return True
            if "code" in request:
                self.code = request["code"]
                self.call = self.calls.get(repr(self.code))
                self.environment.enter(self.code)
            if not self.is_tidy:
                self.tidy()
            self.run(request["closures"], request["until"], request["mark"].encode())
        return False

    def lines(self) -> Iterator[bytes]:
        pipe = select.poll()
        pipe.register(self.requests, select.POLLIN)
        waited = VIGIL_NANOS
        while True:
            since = monotonic_ns()
            while waited < VIGIL_NANOS and not pipe.poll(0) and monotonic_ns() < since + VIGIL_NANOS:
                os.sched_yield()
            line = self.requests.readline()
            if not line:
                return
            waited = monotonic_ns() - since
            yield line

    def tidy(self) -> None:
        """Returns to the folders, which the node has emptied and may have made anew."""
        os.chdir(self.folder)
        os.close(self.here)
        os.close(self.scratch)
        self.here = os.open(".", os.O_RDONLY)
        self.scratch = os.open(ride_results.SCRATCH, os.O_RDONLY)
        os.utime(".", (UNTOUCHED, UNTOUCHED))
        os.utime(self.scratch, (UNTOUCHED, UNTOUCHED))
        self.is_tidy = True

    def run(self, closures: list[dict[str, Any]], until: int, mark: bytes) -> None:
        bind, call, write, fchdir = self.environment.bind, self.call, os.write, os.fchdir
        changed, count_threads = self.environment.changed, _thread._count
        is_first = True
        for closure in closures:
            began = monotonic_ns()
            if is_first:
                is_first = False
            elif began < until:
                write(self.log, mark)
            else:
                self.say(b'{"late":true}\n')
                return
            try:
                if call is None:
                    if len(self.calls) >= PREPARED_MAX:
                        self.calls.clear()
                    call = self.call = self.calls[repr(self.code)] = prepare(self.code)
                    self.threads = ride_state.busy_threads()
                    began = monotonic_ns()
                bind(closure["variables"])
                called = monotonic_ns()
                results = call(closure)
                ended = monotonic_ns()
            except BaseException as error:
                self.fail(error, monotonic_ns() - began)
                return
            if sys.stdout is not self.stdout or sys.stderr is not self.stderr or self.stdout.closed:
                self.open_streams()
            if changed:
                self.environment.restore(changed)
            if count_threads() and self.has_stray_thread():
                self.say(b'{"results":[%b],"nanos":%d,"spent":true}\n' % (results, ended - began))
                return
            if 0 < ended - called < FILE_NANOS_MIN and b"{" not in results:
                fchdir(self.here)
            elif self.has_left_files():
                self.is_tidy = False
                self.say(b'{"results":[%b],"nanos":%d}\n' % (results, ended - began))
                return
            self.say(b'{"results":[%b],"nanos":%d,"clean":true}\n' % (results, ended - began))

    def has_left_files(self) -> bool:
        here = os.stat(".")
        return here.st_mtime != UNTOUCHED or not here.st_nlink or os.stat(self.scratch).st_mtime != UNTOUCHED

    def has_stray_thread(self) -> bool:
        return not ride_state.busy_threads() <= self.threads

    def fail(self, error: BaseException, nanos: int) -> None:
        self.is_tidy = False
        self.open_streams()
        self.environment.restore(self.environment.changed)
        cause = ride_modules.report(error).encode(errors="backslashreplace").decode()
        self.say(
            json.dumps({"error": cause, "nanos": nanos, "spent": self.has_stray_thread()}).encode() + b"\n"
        )

    def say(self, line: bytes) -> None:
        written = os.write(self.answers, line)
        while written < len(line):
            written += os.write(self.answers, memoryview(line)[written:])


if __name__ == "__main__":
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    if sys.argv[1:] == ["--renews"]:
        del sys.argv[1:]
        # This imports ctypes, so that no job has to.
        ride_state.environment_setter()
        bow_out = ride_renewal.fork_for_each_job(os.getcwd())
        if Worker().serve():
            bow_out()
    else:
        os.write(1, b'{"protocol":1}\n')
        Worker().serve()
