"""Reading a promptfoo config, and the prompts, tests and variables that it keeps in other files."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from sakshi.adapters.scan.case_records import Record, plain_value, records_in
from sakshi.adapters.system.files import path_of, read_text
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.scan import MAX_CASES
from sakshi.pipeline.formats.promptfoo import Check, Test, checks_of, conversation_of, text_of

_FILE = "file://"
_MAX_FILES = 1000
_MAX_CHARACTERS = 16 << 20
_TEXT_SUFFIXES = (".txt", ".md", ".j2")
_DATA_SUFFIXES = (".json", ".yaml", ".yml")
# Any other key or option changes what is asked or how it is graded, in a way that we do not follow.
_TEST_KEYS = {"description", "vars", "assert", "options", "metadata", "providers"}
_OPTIONS = {"prefix", "suffix", "provider", "runSerially", "disableConversationVar"}
_OPTIONS |= {"disableVarExpansion", "disableDefaultAsserts"}
_SEVERITIES = {"low": "low", "medium": "medium"}


class PromptfooConfig:
    """`files` are all that were read besides the config."""

    def __init__(self, path: Path, config: Test) -> None:
        self._path, self._config = path, config
        self.files: dict[Path, None] = {}
        self._texts: dict[Path, str] = {}
        for key in ("scenarios", "extensions"):
            if config.get(key):
                raise UsageError(
                    f"{path}: promptfoo's {key} cannot be read. List the tests instead."
                )
        self._default = self._mapping(config.get("defaultTest"), "defaultTest")
        self._prompts = [
            p for each in _listed(config.get("prompts")) for p in self._prompts_of(each)
        ]

    def cases(self, entries: list[Record]) -> Iterator[Record]:
        """One for each test, prompt and choice of its variables."""
        count = size = 0
        for test in (test for entry in entries for test in self._tests_of(entry)):
            try:
                for case in self._cases_of(test.value):
                    count, size = count + 1, size + len(str(case))
                    if count > MAX_CASES or size > _MAX_CHARACTERS:
                        raise ValueError(f"makes over {MAX_CASES:,} cases or 16 Mi characters")
                    yield test._replace(value=case)
            except ValueError as error:
                raise UsageError(f"{test.where}: the test {error}.") from None

    def _tests_of(self, entry: Record) -> Iterator[Record]:
        if not isinstance(entry.value, str):
            yield entry
            return
        for path in self._found(entry.value, (*_DATA_SUFFIXES, ".csv", ".tsv", ".jsonl")):
            yield from records_in(path, only_tests=True)

    def _cases_of(self, test: Any) -> Iterator[dict[str, Any]]:
        if not isinstance(test, dict) or "path" in test:
            raise ValueError("is not a mapping with vars and assert. No code is run to make tests")
        given, options, metadata = (
            self._mapping(self._default.get(key), key) | self._mapping(test.get(key), key)
            for key in ("vars", "options", "metadata")
        )
        inherited = [] if options.get("disableDefaultAsserts") else self._default.get("assert")
        assertions = list(map(self._resolved, [*_listed(inherited), *_listed(test.get("assert"))]))
        keys = {*self._default, *test} - _TEST_KEYS | options.keys() - _OPTIONS
        for variables in self._choices(given, expands=not options.get("disableVarExpansion")):
            checks = [check for each in assertions for check in checks_of(each, variables)]
            # A threshold or a transform changes the meaning of every assertion.
            checks = [("untested", f"the test's {key}") for key in sorted(keys)] or checks
            filling = variables if self._prompts else _passed_through(variables)
            for prompt in self._prompts or ["{{prompt}}"]:
                try:
                    asked = conversation_of(prompt, filling, options)
                except ValueError as error:
                    raise ValueError(f"has a prompt that {error}") from None
                yield {
                    "title": text_of(test.get("description") or ""),
                    "severity": _SEVERITIES.get(text_of(metadata.get("severity")), "high"),
                    **asked,
                    **_as_keys(checks or [("untested", "a test with no assertion")]),
                }

    def _resolved(self, assertion: Any) -> Any:
        if isinstance(assertion, dict) and assertion.keys() == {"$ref"}:
            found: Any = self._config
            for key in text_of(assertion["$ref"]).removeprefix("#/").split("/"):
                found = found.get(key) if isinstance(found, dict) else None
            return found
        return assertion

    def _choices(self, given: Test, *, expands: bool) -> Iterator[Test]:
        def values(value: Any) -> list[Any]:
            several = expands and isinstance(value, list) and value and isinstance(value[0], str)
            return [read for each in (value if several else [value]) for read in self._read(each)]

        return (
            dict(zip(given, each, strict=True)) for each in product(*map(values, given.values()))
        )

    def _read(self, value: Any) -> list[Any]:
        if not (isinstance(value, str) and value.startswith(_FILE)):
            return [value]
        return [self._text(path) for path in self._found(value, (*_TEXT_SUFFIXES, ".json"))]

    def _prompts_of(self, entry: Any) -> Iterator[Any]:
        if isinstance(entry, dict):
            entry = entry.get("raw") or entry.get("id")
        if not isinstance(entry, str):
            raise UsageError(f"{self._path}: each of prompts must be a text or a file:// path.")
        if not re.fullmatch(r"file://.*|(?:\w+://|exec:)\S+|[^\s{]+\.\w{1,5}(?::\w+)?", entry):
            yield _as_chat(entry)
            return
        for path in self._found(entry, (*_TEXT_SUFFIXES, *_DATA_SUFFIXES)):
            if path.suffix in _DATA_SUFFIXES:
                yield _listed(plain_value(path))
            else:
                text = self._text(path)
                parts = re.split(r"(?m)^---$", text) if path.suffix == ".txt" else [text]
                yield from (_as_chat(part.strip()) for part in parts if part.strip())

    def _mapping(self, value: Any, key: str) -> Test:
        if isinstance(value, str):
            value = plain_value(self._found(value, _DATA_SUFFIXES)[0])
        if not isinstance(value, dict | None):
            raise UsageError(f"{self._path}: {key} must hold `key: value` lines.")
        return value or {}

    def _text(self, path: Path) -> str:
        if path not in self._texts:
            self._texts[path] = read_text(path, "promptfoo file").strip()
        return self._texts[path]

    def _found(self, reference: str, suffixes: tuple[str, ...]) -> list[Path]:
        """What a file holds is sent to the target, so a config may not reach out of the project."""
        name, folder = reference.removeprefix(_FILE), self._path.parent
        said = f"{self._path}: {reference[:200]!r}"
        if "://" in name or not name.endswith(suffixes):
            raise UsageError(f"{said} cannot be read. Use a local {', '.join(suffixes)} file.")
        paths = [folder / path_of(name)]
        if "*" in name and self._is_within_reach(paths[0]):
            with suppress(ValueError, NotImplementedError):
                paths = sorted(folder.glob(name)) or paths
        for path in paths:
            if not self._is_within_reach(path):
                raise UsageError(f"{said} is outside the working folder, and the config's.")
            self.files[path] = None
        if len(self.files) > _MAX_FILES:
            raise UsageError(f"{self._path} names over {_MAX_FILES:,} files.")
        return paths

    def _is_within_reach(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))  # unlike `resolve`, it takes a loop of links
        return any(real.is_relative_to(top.resolve()) for top in (self._path.parent, Path()))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_chat(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(messages := json.loads(text), list):
            return messages
    return text


def _passed_through(variables: Test) -> Test:
    """With no prompts, promptfoo sends the variable `prompt`. A lone variable must be meant too."""
    if "prompt" not in variables and len(variables) != 1:
        raise ValueError("has no variable `prompt`. Give the config that lists its prompts instead")
    return {"prompt": next(iter(variables.values()))} | variables


def _as_keys(checks: list[Check]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for test, value in dict.fromkeys(checks):
        keys.setdefault(test, []).append(value)
    return keys | ({"rubric": "\n".join(keys["rubric"])} if "rubric" in keys else {})
