"""The files that users write."""

import os
import re
from pathlib import Path
from unittest.mock import patch

from fuzz.commands import POLITE, ROOT, answering, sakshi, saved
from fuzz.peers import ask_once
from sakshi.adapters.config.policy import make_policy
from sakshi.adapters.keys.trust_file import lines_of, read_trust_file
from sakshi.adapters.scan.config import load_config
from sakshi.adapters.scan.selection import select
from sakshi.adapters.targets.choose import open_target
from sakshi.adapters.targets.credentials import environment
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.registry import from_record, to_entry
from sakshi.pipeline.stages.broker.policy import policy_of
from sakshi.pipeline.store.record import EMPTY_CHAIN, open_entry

_TARGET = b"target: {base_url: 'http://127.0.0.1:9/v1', model: m}\nscan: {probes: []}"


def _examples(key: str) -> list[bytes]:
    """The YAML in the docs that has this key at its top."""
    pages = "".join(page.read_text("utf-8") for page in sorted((ROOT / "docs").glob("*.md")))
    blocks = re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL)
    return [block.encode() for block in blocks if re.search(rf"^{key}:", block, re.MULTILINE)]


def _document(data: bytes) -> Path:
    return saved("file.json" if data.startswith(b"{") else "file.yaml", data)


def configs() -> list[bytes]:
    starter = (ROOT / "adapters/scan/starter.yaml").read_bytes()
    return [starter, *_examples("target"), b'{"target": {"base_url": "http://a", "model": "m"}}']


def config(data: bytes) -> bool:
    environ = {name.decode(): "a-key-for-tests" for name in re.findall(rb"[A-Z_]{4,}", data)}
    try:
        read = load_config(path := _document(data))
        if read.scan.skip or read.scan.samples_per_probe:
            select(read, path, environ)
        if read.target.adapter in ("openai", "http"):
            ask_once(open_target(read.target, environ, [], print), POLITE)
    except UsageError:
        return False
    return True


def case_files() -> list[bytes]:
    return [
        *_examples("cases"),
        (ROOT / "examples/plugin/sakshi_example/discounts.yaml").read_bytes(),
    ]


def cases(data: bytes) -> bool:
    """A file is refused at the start, or else the scan that it describes can be recorded."""
    scan = "scan", "-c", saved("sakshi.yaml", _TARGET), "--trials", 1, "--cases", _document(data)
    with answering(POLITE), patch.dict(os.environ, SAKSHI_STORE=":memory:"):
        code = sakshi(*scan)
    assert code == 2 or sakshi("verify", "results.receipt") in (0, 3)
    return code != 2


def policies() -> list[bytes]:
    return [*_examples("allow"), b'{"allow": "a", "limits": {"a": {"b": {"pattern": "c+"}}}}']


def policy(data: bytes) -> bool:
    """What the reader accepts, a verifier must accept too."""
    try:
        event = make_policy(_document(data)).event
    except UsageError:
        return False
    entry = to_entry(event, EMPTY_CHAIN, 0, bytes)
    return policy_of(from_record(open_entry(entry), entry.openings)).event == event


def env_files() -> list[bytes]:
    return [b"# keys\nexport A=1 # note\n'B'=\"two\\nlines\"\r\n\nC='x'\nD=\n"]


def env(data: bytes) -> bool:
    try:
        return bool(environment(saved("file.env", data)))
    except UsageError:
        return False


def trust_files() -> list[bytes]:
    revoked = b"%s Ops team\nrevoked %s since 2027-01-31T14:00:00+01:00\n" % (b"a" * 64, b"b" * 64)
    return [(ROOT / "golden/signers.txt").read_bytes(), revoked]


def trust(data: bytes) -> bool:
    """Written out again, as `sakshi key` does, it says the same."""
    try:
        read = read_trust_file(saved("trusted.txt", data))
    except UsageError:
        return False
    assert all(key.hex().encode() in data.lower() for key in read.names), "a key came from nowhere"
    assert read_trust_file(saved("again.txt", "\n".join(lines_of(read)).encode())) == read
    return bool(read.names)
