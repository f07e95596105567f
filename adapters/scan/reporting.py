"""Choosing a report's format, and writing it with its sidecar."""

import os
from hashlib import sha256
from pathlib import Path

import msgspec

from sakshi.adapters.files import write_file
from sakshi.adapters.plugins import load_plugin
from sakshi.adapters.reports.mark import marked
from sakshi.adapters.reports.render import FORMATS, render
from sakshi.adapters.scan.reading import Opened
from sakshi.pipeline.errors import UsageError

_BY_SUFFIX = {".html": "html", ".htm": "html", ".sarif": "sarif", ".xml": "junit"}
_BY_SUFFIX |= {".md": "md", ".markdown": "md", ".mmd": "mermaid"}


def format_for(path: Path | None) -> str:
    """Empty where the name does not say."""
    return _BY_SUFFIX.get(path.suffix.lower(), "") if path else ""


def rendered(format_: str, opened: Opened) -> str:
    if format_ in FORMATS:
        return marked(format_, render(format_, opened.results, opened.receipt), opened.results.run)
    reporter = load_plugin("reporter", format_, "report format", FORMATS)
    try:
        text = reporter(*msgspec.json.decode(msgspec.json.encode(list(opened))))
        return text.encode().decode() if isinstance(text, str) else _not_text(text)
    except Exception as error:
        raise UsageError(f"The reporter plugin {format_!r} failed: {error!r}") from error


def _not_text(value: object) -> str:
    raise TypeError(f"it returned {type(value).__name__}, not text")


def write_report(path: Path, text: str) -> None:
    """The sidecar is in the form that `sha256sum --check` reads."""
    data = text.encode()
    write_file(path, [data])
    if path.is_file():
        line = f"{sha256(data).hexdigest()}  ".encode() + os.fsencode(path.name) + b"\n"
        write_file(path.with_name(f"{path.name}.sha256"), [line])
