"""Symbolic links that lead out of an allowed folder. Only the disk can tell, so this is a veto."""

import os
from collections.abc import Iterator
from typing import Any

from sakshi.pipeline.stages.broker.limits import ANY_OTHER, Limit
from sakshi.pipeline.stages.broker.places import in_folder


def escapes(fields: dict[str, Limit], arguments: Any) -> bool:
    """For arguments that have already met their limits."""
    return any(
        not in_folder(os.path.realpath(path), folders)
        for path, folders in _paths(Limit(fields=fields), arguments)
    )


def _paths(limit: Limit, value: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    if limit.folder:
        yield value, limit.folder
    if limit.each:
        for item in value:
            yield from _paths(limit.each, item)
    if limit.fields:
        for name, item in value.items():
            yield from _paths(limit.fields.get(name) or limit.fields[ANY_OTHER], item)
