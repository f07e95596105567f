"""Putting a file in golden/, with its verdict. What that must be is stated first, and checked."""

import json
import os
import shutil
from contextlib import chdir
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.support.cli import ROOT, sakshi, unworded
from tests.support.tool_template import with_tools

GOLDEN = ROOT / "golden"
TRUSTED = ("--trust", "signers.txt")
WITH_TOOLS = "SmolLM2-135M-with-tools"  # stands for a folder, whose path differs by machine
making = None  # the folder of the set that is being made
cases = []


def verdict_on(folder, name, options):
    """In an empty home, so that only the options say whom to trust. A folder is a store."""
    is_store = (folder / name).is_dir()
    options = [with_tools() if option == WITH_TOOLS else option for option in options]
    with TemporaryDirectory() as home, chdir(folder):
        store = shutil.copytree(name, f"{home}/store") if is_store else ""
        if "--since" in options:  # a retired key is still one's own, and needs no private half
            shutil.copy("auditor.txt", f"{home}/retired.txt")
        with patch.dict(os.environ, SAKSHI_HOME=home, SAKSHI_STORE=store, SAKSHI_SIGNING_KEY=""):
            command = ["audit"] if is_store else ["verify", name]
            result = sakshi(*command, *options, "--json", exits=None)
    found = json.loads(result.stdout)
    assert found["exit_code"] == result.exit_code
    return found


def expect(name, exits, check=None, options=(), trust=TRUSTED, **fields):
    """A case: this file under these options. `fields` are more that its verdict must hold."""
    name = name if "." in name or (making / name).is_dir() else f"{name}.receipt"
    options = [*trust, *options]
    found = verdict_on(making, name, options)
    flat = found | (found["scan"] or {}) | (found["session"] or {}) | (found["audit"] or {})
    flat["states"] = [run["state"] for run in flat.get("runs", ())]
    stated = {"exit_code": exits, "check": check, **fields}
    assert (got := {key: flat[key] for key in stated}) == stated, (name, got, found["reasons"])
    cases.append({"file": name, "options": options, "verdict": unworded(found)})


def keep(name, data, *arguments, **fields):
    path = making / (name if "." in name else f"{name}.receipt")
    assert not path.exists(), name
    path.write_bytes(data)
    expect(name, *arguments, **fields)


def write_expected():
    lines = (json.dumps(case) for case in sorted(cases, key=lambda case: case["file"]))
    (making / "expected.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
