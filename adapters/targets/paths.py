"""The JMESPath expressions of a config."""

import math
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from sakshi.pipeline.errors import UsageError

MAX_GROWTH = 32  # how many copies of an answer a path may make
_SIDE_BY_SIDE = ("multi_select_list", "multi_select_dict", "merge", "join")
_ONE_OF = ("or_expression", "and_expression", "comparator", "not_null")


class JsonPath:
    def __init__(self, text: str, key: str) -> None:
        try:
            self._compiled = jmespath.compile(text)
        except JMESPathError:
            raise UsageError(f"{key}: {text!r} is not a JMESPath, such as reply.text.") from None
        if _growth(self._compiled.parsed) > MAX_GROWTH:
            raise UsageError(f"{key} could copy an answer over {MAX_GROWTH} times. Simplify it.")

    def search(self, document: Any) -> Any:
        try:
            return self._compiled.search(document)
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            return None


def _growth(node: Any) -> float:
    """How many times larger than its input an expression's result can be."""
    if not isinstance(node, dict):  # a bound of a slice
        return 1
    kind = node["value"] if node["type"] == "function_expression" else node["type"]
    parts = list(map(_growth, node["children"]))
    if kind == "join" and parts and node["children"][0]["type"] != "literal":
        return math.inf  # a separator from the answer is copied once for each item
    if kind in _SIDE_BY_SIDE:
        return max(1, sum(parts))
    if kind in _ONE_OF:
        return max(parts, default=1)
    return math.prod(parts) * (2 if kind == "to_string" else 1)  # which doubles each escape
