"""Cases from CSV, JSON lines and promptfoo's files, made into the cases of our own format."""

import re
from collections import Counter
from pathlib import Path
from typing import Any
from unicodedata import category, normalize

from blake3 import blake3
from msgspec.json import encode
from msgspec.structs import replace
from yaml.nodes import MappingNode, Node

from sakshi.adapters.config.documents import from_value, keys_of
from sakshi.adapters.scan.case_records import Record, items_of, key_of, plain_nodes, records_in
from sakshi.adapters.scan.promptfoo_files import PromptfooConfig
from sakshi.adapters.scan.written_cases import FailIf, Suite, WrittenCase
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.phrases import suggestion

_CONDITIONS = FailIf.__struct_fields__
_LISTS = (*_CONDITIONS, "unsure_if", "turns")
_TEXTS = ("id", "title", "severity", "system", "document", "rubric", "remedy", "literal_braces")
_ALIASES = {"prompt": "turns", "turn": "turns", "description": "title", "system_prompt": "system"}
# Any other key is refused, as it may be a condition that would go unchecked.
_REMARK = re.compile(r"(?:note|comment|remark|tag|owner|source|ticket)s?|category|unnamed|")
_MAX_SLUG = 60


def import_cases(path: Path, document: Node | None) -> Suite:
    """`document` is the file's, if that is YAML or JSON."""
    config: dict[str, Any] = {}
    if isinstance(document, MappingNode):
        config = plain_nodes(document, path)
        listed = [value for key, value in document.value if key.value == "tests"]
        records = items_of(path, listed[0]) if listed and config["tests"] else []
    else:
        records = items_of(path, document) if document else records_in(path)
    if document is None and not any(_is_promptfoos(record.value) for record in records):
        return Suite(cases=_written([r._replace(value=_keys(r)) for r in records]))
    reader = PromptfooConfig(path, config)
    if not (records := list(reader.cases(records))):
        raise UsageError(f"{path} lists no promptfoo tests. If it is a case file, add `cases`.")
    return Suite(cases=_written(records, path), files=tuple(map(str, reader.files)))


def _is_promptfoos(value: Any) -> bool:
    return isinstance(value, dict) and "assert" in value


def _keys(record: Record) -> dict[str, Any]:
    """A row or a line, with our own keys. A key with no value is left out."""
    is_row = isinstance(record.value, list)
    known = {*_LISTS, *_TEXTS, *([] if is_row else keys_of(WrittenCase).keys() - {"line"})}
    keys: dict[str, Any] = {}
    for heading, value in record.value if is_row else record.value.items():
        key = _ALIASES.get(key_of(heading), key_of(heading))
        if heading.startswith(("#", "_")) or _REMARK.fullmatch(key) or value in (None, "", []):
            continue
        if key not in known:
            noun = "column" if is_row else "key"
            raise UsageError(
                f"{record.where}: {heading[:200]!r} is not a known {noun}. "
                f"{suggestion(key, known | {'prompt'})} To have it ignored, start its name with #."
            )
        if key in _LISTS:
            several = isinstance(value, list) and key_of(heading) != "prompt"
            keys.setdefault(key, []).extend(value if several else [value])
        elif keys.setdefault(key, value) is not value:
            raise UsageError(f"{record.where}: {key} is given twice. Keep one.")
    return keys


def _written(records: list[Record], config: Path | None = None) -> tuple[WrittenCase, ...]:
    slugs = Counter(_slug(record.value) for record in records)
    cases, made = [], set[str]()
    for record in records:
        keys = {"literal_braces": True} | record.value
        if "id" not in keys:
            keys["id"] = _made_up_id(keys, slugs[_slug(keys)] == 1)
            if keys["id"] in made:  # the very same case again
                continue
            made.add(keys["id"])
        if flat := {test: keys.pop(test) for test in _CONDITIONS if test in keys}:
            nested = keys.get("fail_if", [])
            keys["fail_if"] = [flat, *(nested if isinstance(nested, list) else [nested])]
        untested = tuple(keys.pop("untested", ()))
        case = from_value(keys, record.where, WrittenCase)
        file = str(record.file) if config and record.file != config else ""
        cases.append(replace(case, line=record.line, untested=untested, file=file))
    return tuple(cases)


def _slug(keys: dict[str, Any]) -> str:
    title = normalize("NFC", str(keys.get("title", ""))[: 4 * _MAX_SLUG]).lower()
    letters = "".join(each if category(each)[0] in "LMN" else " " for each in title)
    return "-".join(letters.split())[:_MAX_SLUG]


def _made_up_id(keys: dict[str, Any], is_unique: bool) -> str:
    """Never the case's place: after an insertion, an acceptance would pass to another case."""
    if is_unique and _slug(keys):
        return _slug(keys)
    return f"{_slug(keys) or 'case'}-{blake3(encode(keys, order='sorted')).hexdigest(4)}"
