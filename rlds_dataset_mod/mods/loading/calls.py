"""Reads `name(parameter=value), name, ...`. Values are parsed as literals; nothing is evaluated."""

from __future__ import annotations

import ast
import re
import warnings
from typing import NamedTuple

from rlds_dataset_mod.errors import RldsModError

# Quoted text, or one character that matters outside it.
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[,()\[\]{}]""", re.DOTALL)


class Call(NamedTuple):
    name: str
    arguments: str  # With its parentheses, or empty.


def split_calls(text: str) -> list[Call]:
    pieces, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and depth == 0:
            pieces.append(text[start : token.start()])
            start = token.end()
    calls = []
    for piece in filter(str.strip, [*pieces, text[start:]]):
        name, parenthesis, rest = piece.strip().partition("(")
        calls.append(Call(name.strip(), parenthesis + rest))
    return calls


def parse_arguments(call: Call) -> tuple[list[object], dict[str, object]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A regular expression's "\d" is no mistake here.
            node = ast.parse(f"mod{call.arguments or '()'}", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise RldsModError(
            f"cannot read {call.name}{call.arguments}: {getattr(error, 'msg', error)}"
        ) from None
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
        raise RldsModError(f"cannot read {call.name}{call.arguments}: separate mods with commas")
    names = [keyword.arg for keyword in node.keywords]
    if None in names or len(set(names)) < len(names):
        raise RldsModError("give each parameter once, as name=value")
    return [_literal(value) for value in node.args], {str(k.arg): _literal(k.value) for k in node.keywords}


def _literal(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise RldsModError(
            f"{ast.unparse(node)} is not a literal value. Text needs quotes, which the shell must not "
            """remove: --mods='name(key="text")'"""
        ) from None
