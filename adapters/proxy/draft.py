"""Drafting a policy that grants what a watched client used, and no more."""

from pathlib import Path

import yaml

from sakshi.adapters.agent.policy import PROMPT, RESOURCE, TOOL_NAME
from sakshi.adapters.files import write_file
from sakshi.adapters.proxy.methods import Ask

_MAX_NAMES = 1000
_MAX_URI = 2000
_HEADING = (
    "# Drafted by `sakshi proxy --watch` from what was used. Read it before you pass it to\n"
    "# --policy: if the agent was misled while it was watched, that is granted here too.\n"
)


class Draft:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._used: dict[str, set[str]] = {"allow": set(), "resources": set(), "prompts": set()}

    def add(self, ask: Ask) -> None:
        if ask.name == RESOURCE:
            key, name = "resources", ask.arguments["uri"]
            fit = name.isprintable() and "*" not in name and len(name) <= _MAX_URI
        else:
            key = "prompts" if ask.name.startswith(PROMPT) else "allow"
            name, fit = ask.name.removeprefix(PROMPT), bool(TOOL_NAME.fullmatch(ask.name))
        if fit and name and len(self._used[key]) < _MAX_NAMES:
            self._used[key].add(name)

    def write(self) -> None:
        sections = {key: sorted(names) for key, names in self._used.items()}
        write_file(self.path, [(_HEADING + yaml.safe_dump(sections, sort_keys=False)).encode()])
