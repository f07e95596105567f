"""Changing one part of a structured input, so that it still parses and reaches what lies behind."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from random import Random
from typing import Any, NamedTuple

import msgpack
import yaml

Scramble = Callable[[bytes], bytes]


class Form(NamedTuple):
    load: Callable[[bytes], Any]
    dump: Callable[[Any], bytes]


JSON = Form(json.loads, lambda value: json.dumps(value).encode())
YAML = Form(
    lambda data: yaml.load(data, yaml.CSafeLoader),
    lambda value: yaml.dump(value, Dumper=yaml.CSafeDumper, encoding="utf-8"),
)
MSGPACK = Form(msgpack.unpackb, msgpack.packb)

_NUMBERS = (0, 1, -1, 2, 255, 10_000, 2**31, 2**53, 2**63 - 1, 2**64 - 1)
_TEXTS = ("", " ", "*", "\0", "\ud800", "\u0130", "\u00b2", "\n", "{{", "{{canary}}", "a" * 300)
_OTHERS = (None, True, False, [], {}, 0.5, 1e308, float("inf"), float("nan"), 10**400)
_DEEP = b"[" * 985 + b"]" * 985  # it parses on Python 3.11, with no stack to spare


def mutated(data: bytes, form: Form | None, random: Random, scramble: Scramble) -> bytes:
    if form and random.random() < 0.75:
        with suppress(Exception):  # whatever is no longer of its form is changed as bytes
            return _reshaped(data, form, random, scramble)
    return scramble(data)


def _reshaped(data: bytes, form: Form, random: Random, scramble: Scramble) -> bytes:
    root = [form.load(data)]
    places = list(_places(root))
    holder, key = random.choice(places)
    donor, its_key = random.choice(places)
    value, other = holder[key], deepcopy(donor[its_key])
    match random.randrange(10):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(random.randrange(len(holder) + 1), deepcopy(value))
        case 1:
            holder[its_key] = other
        case 2:
            alike = [part[at] for part, at in places if type(part[at]) is type(value)]
            holder[key] = deepcopy(random.choice(alike))
        case 3:
            holder[key] = random.choice((*_NUMBERS, *_TEXTS, *_OTHERS, other, [value]))
        case 4 if form is not MSGPACK:
            holder[key] = "DEEP"
            return form.dump(root[0]).replace(b'"DEEP"', _DEEP).replace(b"DEEP", _DEEP)
        case _:
            holder[key] = _of_its_type(value, random, scramble)
    return form.dump(root[0])


def _of_its_type(value: Any, random: Random, scramble: Scramble) -> Any:
    match value:
        case bool():
            return not value
        case int() | float() | None:
            return random.choice((*_NUMBERS, (value or 0) + random.randint(-3, 3)))
        case str() if random.random() < 0.3:
            return value * random.randrange(2) + random.choice(_TEXTS)
        case str():
            return _of_its_type(value.encode(), random, scramble).decode(errors="replace")
        case bytes():
            return mutated(value, JSON if value[:1] in b"[{" else None, random, scramble)
        case list():
            return random.sample(value, len(value)) * random.choice((0, 1, 1, 2, 20))
    return {}


def _places(holder: list | dict) -> Iterator[tuple[Any, Any]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], list | dict):
            yield from _places(holder[key])
