"""Sources: the fields of tools' results that a policy trusts, and finding them in a result."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sakshi.pipeline.stages.broker.limits import TAGGED
from sakshi.pipeline.stages.broker.spellings import canonical, values_in
from sakshi.pipeline.stages.broker.texts import parsed
from sakshi.pipeline.strict_json import plain_json
from sakshi.pipeline.text.regex import lazy_regex
from sakshi.pipeline.work import charge

SPEAKERS = ("user", "system")  # the sources that every policy has
WHOLE, ANY_KEY, KEYS, WORDS = ".", "*", "$keys", "$words"
MAX_FIELDS = 1024
_DECIMAL = lazy_regex(r"-?(?:[0-9]{1,15}|(?=.{3,16}\Z)[0-9]+\.[0-9]+)")
_MCP_KEYS = {"content", "structuredContent", "isError", "_meta", "resultType"}
_MESSAGE, _COMMAND = "langchain_core.messages.tool.ToolMessage", "langgraph.types.Command"


class SourceField(NamedTuple):
    tool: str
    path: str


def contents_of(result: bytes) -> list[Any]:
    """What a tool gave the model, without the wrapping of MCP or LangChain."""
    try:
        return list(_unwrapped(plain_json(result)))
    except ValueError:
        return []


def _unwrapped(value: Any) -> Iterator[Any]:
    """Only a whole envelope is opened. A mail with a `content` could otherwise forge its sender."""
    if commands := [each for each in _listed(value) if _is_a(each, _COMMAND)]:
        parts = _members(_members(commands, "update"), "messages")
        found = [each for part in parts for each in _listed(part) if _is_a(each, _MESSAGE)]
        if len(found) == 1:  # a handoff repeats the history, with other tools' results in it
            yield from _unwrapped(found[0])
        return
    is_message = _is_a(value, _MESSAGE)
    # What an MCP server sends is no recorded Python value, so a tag in it is a stranger's.
    body = value if _is_mcp(value) else _untagged(value)
    if not (_is_mcp(body) or (is_message and isinstance(body, dict) and "content" in body)):
        yield parsed(body)
    elif body.get("isError") or body.get("status") == "error":
        return
    elif isinstance(structured := _structured(body), dict):
        yield parsed(structured["result"]) if structured.keys() == {"result"} else structured
        if structured.keys() == {"content"} and isinstance(structured["content"], str):
            yield parsed(structured["content"])  # as MCP's reference servers wrap their text
    elif not isinstance(blocks := body["content"], list):
        yield parsed(blocks)
    elif all(isinstance(each, str) for each in blocks):
        yield blocks  # LangChain passes on a tool's list of texts as it is
    elif isinstance(blocks[0], dict):
        yield parsed(blocks[0].get("text"))  # a later block may be the raw body of a mail


def _structured(body: dict[str, Any]) -> Any:
    """LangChain's MCP tools keep a result's structured content in the message's artifact."""
    if "structuredContent" not in body and isinstance(artifact := body.get("artifact"), dict):
        return artifact.get("structured_content")
    return body.get("structuredContent")


def _is_mcp(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("content"), list)
        and value.keys() <= _MCP_KEYS
    )


def _tag(value: Any) -> str | None:
    """The tag of a recorded Python value. A dict that has such a key is recorded as `pairs`."""
    if not isinstance(value, dict) or not isinstance(tag := value.get(TAGGED), str):
        return None
    keys = {TAGGED, "value", "class"} if tag in ("object", "opaque") else {TAGGED, "value"}
    return tag if value.keys() == keys else None


def _is_a(value: Any, name: str) -> bool:
    return _tag(value) == "object" and value["class"] == name


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _members(values: list[Any], name: str) -> list[Any]:
    objects = (each["value"] if _tag(each) == "object" else each for each in values)
    return [each.get(name) for each in objects if isinstance(each, dict)]


def _untagged(value: Any) -> Any:
    """A recorded Python value as plain data. This comes before any text in it is parsed."""
    if isinstance(value, list):
        return [*map(_untagged, value)]
    if not isinstance(value, dict):
        return value
    if (tag := _tag(value)) is None:
        return {name: _untagged(member) for name, member in value.items()}
    if tag == "pairs":
        pairs = (each for each in _listed(value["value"]) if type(each) is list and len(each) == 2)
        return {str(key): _untagged(member) for key, member in pairs if type(key) in (str, int)}
    if tag == "Decimal" and isinstance(text := value["value"], str) and _DECIMAL.fullmatch(text):
        return float(text)
    return None if tag == "opaque" else _untagged(value["value"])


def at_path(contents: list[Any], path: str) -> list[str | float]:
    """The texts and numbers at a path such as `owner.email`. A list stands for all of its items."""
    found = flattened(contents)
    for name in () if path == WHOLE else path.split("."):
        charge(200 * len(found))
        objects = (each for each in found if isinstance(each, dict))
        if name == KEYS:
            found = [key for each in objects for key in each]
        elif name == ANY_KEY:
            found = flattened([member for each in objects for member in each.values()])
        elif name != WORDS:
            found = flattened([each.get(name) for each in objects])
    return [each for each in found if type(each) in (str, int, float)]


def flattened(values: list[Any]) -> list[Any]:
    flat, todo = [], values[:]
    while todo:
        charge(100)
        if isinstance(value := todo.pop(), list):
            todo += value
        else:
            flat.append(value)
    return flat


def supplied(leaves: list[str | float], path: str) -> set[str]:
    """The canonical values that a field supplies: its whole ones, or under `$words` its words."""
    charge(sum(2_000 + 1_000 * len(str(leaf)) for leaf in leaves))
    if path.endswith(WORDS):
        return {value for leaf in leaves for value in values_in(str(leaf))}
    return set(map(canonical, leaves))
