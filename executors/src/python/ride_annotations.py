"""Reads annotations, also those that are text which this interpreter could not evaluate."""

from __future__ import annotations

import ast
import inspect
import typing
from typing import Any, NamedTuple


class Misuse(Exception):
    """The code and its rule do not fit. The message says all, so no traceback is shown."""


class Shape(NamedTuple):
    """A type by its usual name, which is empty if any will do."""

    name: str
    arguments: tuple[Any, ...] = ()

    def argument(self, position: int) -> Shape:
        return self.arguments[position] if position < len(self.arguments) else ANY


ANY = Shape("")
SYNONYMS = {
    **dict.fromkeys(["Any", "object", "TypeVar"], ""),
    **dict.fromkeys(["List", "Sequence", "Iterable", "Collection"], "list"),
    **dict.fromkeys(["Dict", "Mapping"], "dict"),
    **dict.fromkeys(["PosixPath", "PurePath", "PathLike"], "Path"),
    **dict.fromkeys(["NDArray", "memmap"], "ndarray"),
    **dict.fromkeys(["Optional", "UnionType"], "Union"),
    "NoneType": "None",
    "Tuple": "tuple",
}


def shape_of(annotation: Any, scope: dict[str, Any]) -> Shape:
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if annotation is inspect.Parameter.empty:
        return ANY
    if isinstance(annotation, str):
        try:
            return spelt(ast.parse(annotation.strip(), mode="eval").body, scope)
        except SyntaxError:
            return Shape(annotation)
    if hasattr(annotation, "__supertype__"):
        return shape_of(annotation.__supertype__, scope)
    if type(annotation).__name__ == "TypeAliasType":
        return shape_of(annotation.__value__, scope)
    origin = typing.get_origin(annotation) or annotation
    name = getattr(origin, "__name__", None) or getattr(origin, "_name", None)
    if name is None or isinstance(origin, typing.TypeVar):
        name = type(origin).__name__
    return plain(name, [shape_of(each, scope) for each in typing.get_args(annotation)])


def spelt(node: ast.AST, scope: dict[str, Any]) -> Shape:
    if isinstance(node, ast.Constant):
        return shape_of(node.value, scope)
    if isinstance(node, ast.BinOp):
        return plain("Union", [spelt(node.left, scope), spelt(node.right, scope)])
    if isinstance(node, ast.Subscript):
        # Python 3.8 wraps the index in a node of its own.
        index: Any = node.slice
        index = index.value if type(index).__name__ == "Index" else index
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        return plain(last_word(node.value), [spelt(part, scope) for part in parts])
    # A name may be an alias, or may be imported only for type checkers.
    if isinstance(node, ast.Name) and node.id in scope and not isinstance(scope[node.id], str):
        return shape_of(scope[node.id], scope)
    return plain(last_word(node), [])


def last_word(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", "an expression"))


def plain(name: str, arguments: list[Shape]) -> Shape:
    name = SYNONYMS.get(name, name)
    if name == "Union":
        arguments = [each for each in arguments if each.name != "None"]
        if len(arguments) > 1:
            return Shape(" | ".join(each.name for each in arguments))
    return arguments[0] if name in ("Union", "Annotated") and arguments else Shape(name, tuple(arguments))
