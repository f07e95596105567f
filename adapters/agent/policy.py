"""Policies as people write them, in a file or in Python, checked for mistakes before any call."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

from msgspec import Meta, json

from sakshi.adapters.documents import Section, from_value, load
from sakshi.adapters.phrases import suggestion
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.tool import MAX_NAMES, MAX_RULES, PolicySet, Rule
from sakshi.pipeline.patterns import Allowance
from sakshi.pipeline.stages.broker.limits import JsonType, Limit, meets, write_limits
from sakshi.pipeline.stages.broker.places import on_host
from sakshi.pipeline.stages.broker.versions import VERSIONS

# Reading an MCP resource and getting an MCP prompt are gated as calls to tools with these names.
RESOURCE = "mcp:resource"
PROMPT = "mcp:prompt:"
MAX_TOOL_NAME = 160
TOOL_NAME = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff*]{{1,{MAX_TOOL_NAME}}}")
_DURATION = re.compile(
    r"([1-9][0-9]{0,6}) ?(s|sec|second|m|min|minute|h|hour|d|day)s?|(second|minute|hour|day)"
)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
MAX_FOLDER = 4096
_Folder = Annotated[str, Meta(max_length=MAX_FOLDER)]
_Number = Annotated[float, Meta(ge=-1e300, le=1e300)]
_TYPES = {
    ("pattern", "folder", "host", "mail_domain"): {"string"},
    ("min", "max"): {"integer", "number"},
    ("max_length",): {"string", "array"},
    ("each",): {"array"},
    ("fields",): {"object"},
}

PolicySource = str | os.PathLike[str] | Mapping[str, Any]


class _Part(Section, frozen=True, kw_only=True):
    EMPTY_IS_WRONG = True  # a limit that was left blank would otherwise be no limit


class WrittenLimit(_Part, frozen=True, kw_only=True):
    """`any` alone stands for an argument that may be anything, or absent."""

    SHORTHANDS = {"any": {"optional": True}}
    optional: bool = False
    type: JsonType | None = None
    one_of: tuple[Any, ...] | None = None
    min: _Number | None = None
    max: _Number | None = None
    max_length: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    pattern: str | None = None
    folder: tuple[_Folder, ...] | None = None
    host: tuple[str, ...] | None = None
    mail_domain: tuple[str, ...] | None = None
    each: "WrittenLimit | None" = None
    fields: "dict[str, WrittenLimit] | None" = None


class Budget(_Part, frozen=True, kw_only=True):
    tools: tuple[str, ...]
    calls: Annotated[int, Meta(ge=0, le=10**15)]
    per: str | None = None


class Order(_Part, frozen=True, kw_only=True):
    after: tuple[str, ...]
    deny: tuple[str, ...]
    within: str | None = None


class WrittenPolicy(_Part, frozen=True, kw_only=True):
    allow: tuple[str, ...] = ()
    limits: dict[str, dict[str, WrittenLimit]] = {}
    resources: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    budgets: tuple[Budget, ...] = ()
    order: tuple[Order, ...] = ()
    shared: str | None = None


@dataclass(frozen=True)
class Policy:
    """`shared` names the counters that every run of this policy on the store has in common."""

    event: PolicySet
    limits: Mapping[str, dict[str, Limit]]
    shared: str | None


def make_policy(
    source: PolicySource | None = None,
    allow: Iterable[str] = (),
    *,
    enforced: bool = True,
    on_disk: bool = True,
    replaying: bool = False,
) -> Policy:
    """The policy in a file or mapping, with the tools in `allow` granted too.

    Without `on_disk`, its folders are only names, and are not looked up on this machine. A replay
    needs the policy that was recorded, even if that has a limit which nothing could meet.
    """
    if isinstance(allow, str):
        raise UsageError(f"allow takes a list of tools: write [{allow!r}].")
    if source is None or isinstance(source, Mapping):
        origin, written = "The policy", from_value(source or {}, "The policy", WrittenPolicy)
    else:
        origin, written = os.fspath(source), load(Path(source), "policy", WrittenPolicy)
    try:
        return _compiled(written, list(allow), enforced, _Compiler(on_disk, replaying))
    except ValueError as mistake:
        raise UsageError(f"{origin}: {mistake}") from None


def _compiled(
    written: WrittenPolicy, allow: list[str], enforced: bool, compiler: "_Compiler"
) -> Policy:
    listed = [*written.allow, *allow, *(PROMPT + name for name in written.prompts)]
    for tool in listed:
        if not isinstance(tool, str) or not TOOL_NAME.fullmatch(tool):
            raise ValueError(f"allow: {tool!r} is not a tool's name. Name each tool in full.")
    grants = set(listed)
    limits = {
        _granted(tool, grants, "limits"): compiler.fields(fields, f"limits.{tool}")
        for tool, fields in written.limits.items()
    }
    if written.resources:
        if any("*" in uri[:-1] for uri in written.resources):
            raise ValueError("resources: a * may only end a URI.")
        grants.add(RESOURCE)
        limits[RESOURCE] = {"uri": Limit(uri=written.resources)}
    rules = tuple(_rules(written, grants))
    if len(rules) > MAX_RULES or len(grants) > MAX_NAMES:
        raise ValueError(f"a policy has at most {MAX_RULES} rules and {MAX_NAMES:,} grants.")
    if written.shared is not None and not rules:
        raise ValueError("shared needs a budget or an order rule to share.")
    event = PolicySet(
        VERSIONS.newest,
        enforced,
        tuple(sorted(grants)),
        tuple(sorted(limits)),
        rules,
        write_limits(limits),
    )
    return Policy(event, limits, written.shared)


def _granted(tool: str, grants: set[str], key: str) -> str:
    """A rule on a tool that is not granted would do nothing, so it is surely a misspelling."""
    if tool not in grants:
        fix = suggestion(tool, grants) if grants else "Add it there."
        raise ValueError(f"{key} names {tool!r}, which is not under allow. {fix}")
    return tool


def _rules(written: WrittenPolicy, grants: set[str]) -> Iterator[Rule]:
    def tools(names: tuple[str, ...], key: str) -> tuple[str, ...]:
        if not names:
            raise ValueError(f'{key} is empty. Name a tool, or "*" for all.')
        return tuple(sorted({n if n == "*" else _granted(n, grants, key) for n in names}))

    for index, order in enumerate(written.order):
        key = f"order[{index}]"
        window = _seconds(order.within, f"{key}.within")
        yield Rule(
            "order", tools(order.after, f"{key}.after"), window, 1, tools(order.deny, f"{key}.deny")
        )
    for index, budget in enumerate(written.budgets):
        counted = tools(budget.tools, f"budgets[{index}].tools")
        yield Rule(
            "budget", counted, _seconds(budget.per, f"budgets[{index}].per"), budget.calls, counted
        )


def _seconds(text: str | None, key: str) -> int | None:
    if text is None:
        return None
    found = _DURATION.fullmatch(text.strip().lower())
    if found is None or text.strip().lower().endswith("ms"):
        raise ValueError(f"{key} must be a time such as 30s, 10m, 1h or 7d.")
    return int(found[1] or 1) * _SECONDS[(found[2] or found[3])[0]]


class _Compiler:
    def __init__(self, on_disk: bool, replaying: bool) -> None:
        self._spellings = cache(_spellings) if on_disk else lambda name: [name]
        self._patterns, self._on_disk, self._replaying = Allowance(), on_disk, replaying

    def fields(self, fields: dict[str, WrittenLimit], key: str) -> dict[str, Limit]:
        return {name: self._limit(limit, f"{key}.{name[:200]}") for name, limit in fields.items()}

    def _limit(self, written: WrittenLimit, key: str) -> Limit:
        for mistake in () if self._replaying else _mistakes(written, self._patterns):
            raise ValueError(f"{key}{mistake}")
        folders = (found for name in written.folder or () for found in self._spellings(name))
        limit = Limit(
            optional=written.optional,
            type=written.type,
            one_of=written.one_of,
            min=written.min,
            max=written.max,
            max_length=written.max_length,
            pattern=written.pattern,
            folder=written.folder and tuple(dict.fromkeys(folders)),
            host=written.host and tuple(map(str.lower, written.host)),
            mail_domain=written.mail_domain and tuple(map(str.lower, written.mail_domain)),
            each=None if written.each is None else self._limit(written.each, f"{key}.each"),
            fields=None if written.fields is None else self.fields(written.fields, f"{key}.fields"),
        )
        for mistake in () if self._replaying else _unmeetable(limit, self._on_disk):
            raise ValueError(f"{key}{mistake}, so nothing could meet it.")
        return limit


def _spellings(folder: str) -> list[str]:
    """The ways in which a tool may be given this folder: as written, in full, and through links."""
    path = Path(os.path.expanduser(folder))  # noqa: PTH111 (it never raises)
    relative = [] if path.is_absolute() or ".." in path.parts else [path.as_posix()]
    return [*relative, os.path.abspath(path), os.path.realpath(path)]  # noqa: PTH100


def _types(limit: WrittenLimit) -> set[str]:
    """The JSON types of which a value could meet every key of the limit."""
    types = set(get_args(JsonType))
    for names, allowed in _TYPES.items():
        if any(getattr(limit, name) is not None for name in names):
            types &= allowed
    return types & {limit.type} if limit.type else types


def _unmeetable(limit: Limit, on_disk: bool) -> Iterator[str]:
    if limit.one_of and not any(meets(limit, json.decode(json.encode(limit.one_of)))):
        yield ".one_of has no value within its other limits"
    low, high = limit.min, limit.max
    if limit.type == "integer" and low is not None and high is not None and math.ceil(low) > high:
        yield " has no integer from its min to its max"
    if limit.mail_domain and (limit.host or limit.folder):
        yield " asks for an address that is also a path or a URL"
    shortest = {
        "folder": limit.folder if on_disk else (),  # `~/docs` has a spelling only on a disk
        "host": [host.replace("*", "a") for host in limit.host or ()],
        "mail_domain": [f"a@{domain}".replace("*", "a") for domain in limit.mail_domain or ()],
    }
    for name, values in shortest.items():
        alone = Limit(max_length=limit.max_length, **{name: getattr(limit, name)})
        if values and not any(meets(alone, values)):
            yield f".{name} is longer than its max_length, or is itself refused as ambiguous"


def _mistakes(limit: WrittenLimit, patterns: Allowance) -> Iterator[str]:
    if not _types(limit):
        yield " has limits for different types, so nothing could meet them. For a list, use each."
    if limit.min is not None and limit.max is not None and limit.min > limit.max:
        yield " has a min above its max."
    for name in ("one_of", "folder", "host", "mail_domain"):
        if (values := getattr(limit, name)) is not None and (
            not values or ("" in values and name != "one_of")
        ):
            yield f".{name} is empty, so nothing could meet it."
    if any("*" in folder for folder in limit.folder or ()):
        yield ".folder takes a folder, with no *. All that is under it is allowed."
    for name in ("host", "mail_domain"):
        for host in getattr(limit, name) or ():
            if not on_host(bare := host.removeprefix("*."), [bare.lower()]):
                yield f".{name} takes names such as example.com or *.example.com, not {host!r}."
    if limit.pattern is not None:
        try:
            patterns.spend(limit.pattern)
        except ValueError as error:
            yield f".pattern is {error}."
