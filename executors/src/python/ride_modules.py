"""Imports users' code, and reports what it raises.

Users' modules come before installed ones. One that has the name of a standard module lives in a private
package, where only users' other modules find it, since libraries and this worker need the real one.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import importlib.machinery
import importlib.util
import io
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ride_annotations import Misuse

PACKAGE = "_ride_code"
CAUSE_CHARACTERS_MAX = 1000

plain_import = builtins.__import__
folder = ""
seen: set[str] = set()
shadowing: set[str] = set()


def function_of(code: dict[str, Any]) -> Callable[..., Any]:
    if not code["file"] or not code["entry"]:
        raise Misuse(f"python code names a file and a function, as in 'tasks.py:add', not {code['text']!r}")
    found: Any = main_module(code)
    for name in code["entry"].split("."):
        if not hasattr(found, name):
            import difflib

            guesses = difflib.get_close_matches(name, dir(found), 1)
            hint = f"; did you mean `{guesses[0]}`?" if guesses else ""
            raise Misuse(f"{code['file']} has no function `{code['entry']}`{hint}")
        found = getattr(found, name)
    if not callable(found):
        raise Misuse(f"`{code['entry']}` in {code['file']} is of type {type(found).__name__}, not a function")
    function: Callable[..., Any] = found
    return function


def main_module(code: dict[str, Any]) -> ModuleType:
    survey(code["folder"])
    path = os.path.join(folder, code["file"])
    if "/" in code["file"]:
        return module_in_folder(code["file"])
    name = module_name(code["file"]).replace(".", "_")
    if name in shadowing or getattr(sys.modules.get(name), "__file__", path) != path:
        name = f"{PACKAGE}.{name}"
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, path)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            sys.modules.pop(name, None)
            raise
    return sys.modules[name]


def module_in_folder(file: str) -> ModuleType:
    """Imports a file of a `use`d folder as a part of that, so that relative imports work."""
    name, top = module_name(file).replace("/", "."), file.partition("/")[0]
    if os.path.exists(os.path.join(folder, top, "__init__.py")) and top not in shadowing:
        return importlib.import_module(name)
    add_to_path(os.path.join(folder, os.path.dirname(file)))
    return importlib.import_module(f"{PACKAGE}.{name}")


def add_to_path(path: str) -> None:
    if path not in sys.path:
        sys.path.insert(sys.path.index(folder) + 1 if folder in sys.path else len(standard_path()), path)


def module_name(file: str) -> str:
    return file[:-3] if file.endswith(".py") else file


def survey(code_folder: str) -> None:
    """Puts the code files that are new on the import path."""
    global folder
    if not folder:
        folder = code_folder
        importlib.import_module(PACKAGE)
        add_to_path(folder)
    for file in sorted(set(os.listdir(folder)) - seen):
        seen.add(file)
        path, name = os.path.join(folder, file), module_name(file)
        is_package = os.path.exists(os.path.join(path, "__init__.py"))
        if os.path.isdir(path) and not is_package:
            add_to_path(path)
        elif (is_package or name != file) and is_taken(name):
            shadowing.add(name)
            builtins.__import__ = import_for_users
    importlib.invalidate_caches()


def standard_path() -> list[str]:
    """The import path up to the end of the standard library."""
    library = os.path.dirname(os.__file__)
    ends = (library, os.path.join(library, "lib-dynload"))
    return sys.path[: max((at + 1 for at, entry in enumerate(sys.path) if entry in ends), default=1)]


def is_taken(name: str) -> bool:
    finder = importlib.machinery.PathFinder
    return (
        name in sys.modules
        or name in sys.builtin_module_names
        or bool(finder.find_spec(name, standard_path()))
    )


def import_for_users(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    top = name.partition(".")[0]
    if level == 0 and top in shadowing and globals:
        is_users = str(globals.get("__file__")).startswith(folder + "/")
        # A file `random.py` that imports `random` means the standard one.
        if is_users and (globals.get("__name__") != f"{PACKAGE}.{top}" or "__path__" in globals):
            module = importlib.import_module(f"{PACKAGE}.{name}")
            if fromlist:
                return plain_import(module.__name__, globals, locals, fromlist)
            return sys.modules[f"{PACKAGE}.{top}"]
    return plain_import(name, globals, locals, fromlist, level)


def text_stream(descriptor: int) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def report(error: BaseException) -> str:
    """Prints the users' part of an exception's traceback, and gives its cause in one line."""
    if isinstance(error, Misuse):
        return str(error)
    if isinstance(error, SystemExit):
        status = error.code
        return f"exit status {status}" if isinstance(status, int) else f"the code called sys.exit({status!r})"
    import traceback

    whole = traceback.TracebackException.from_exception(error)
    parts: list[Any] = [whole]
    while parts:
        part = parts.pop()
        part.stack[:] = [frame for frame in part.stack if frame.filename.startswith(folder + "/")]
        parts += [link for link in (part.__cause__, part.__context__) if link]
        parts += getattr(part, "exceptions", None) or []
    sys.stderr.write(in_users_words("".join(whole.format())))

    cause = type(error).__name__
    with contextlib.suppress(Exception):
        cause += ": " + str(error).strip().splitlines()[0]
    if isinstance(error, FileNotFoundError) and str(error.filename).partition("/")[0] in seen:
        cause += "; code files are in Path(__file__).parent, not in the closure's folder"
    return in_users_words(cause)[:CAUSE_CHARACTERS_MAX]


def in_users_words(text: str) -> str:
    return text.replace(folder + "/", "").replace(PACKAGE + ".", "") if folder else text
