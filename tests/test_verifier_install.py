"""`pip install ./verifier` is small, checks every kind of evidence, and says what it lacks."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from sakshi.adapters.cli.main import cli
from tests.support.cli import ROOT
from tests.test_golden import CASES, GOLDEN, known

WORKING = {"verify", "show", "report", "compare", "challenge"}
# One process runs every command, since starting one for each would take minutes.
RUNNER = """
import json, os, sys
from click.testing import CliRunner
from sakshi.adapters.cli.main import cli
for folder, arguments in json.load(sys.stdin):
    os.chdir(folder)
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    print(json.dumps([result.exit_code, result.stdout, result.stderr]))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory, heavy_part):
    """The programs' folder of a new virtual environment, which has no pip of its own."""
    folder = tmp_path_factory.mktemp("verifier")
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info", "build")
    for part in ("src", "pipeline", "adapters", "verifier"):
        shutil.copytree(ROOT / part, folder / "clone" / part, symlinks=True, ignore=litter)
    shutil.copy(ROOT / "pyproject.toml", folder / "clone")
    venv.create(folder / "venv")
    programs = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    pip = sys.executable, "-m", "pip", "--python", programs.parent, "install", "--quiet"
    pinned = "--constraint", ROOT / "constraints.txt"
    subprocess.run([*pip, *pinned, "./verifier"], cwd=folder / "clone", env=alone(), check=True)
    shutil.rmtree(folder / "clone")
    return programs


def alone():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(program, *arguments, text=""):
    command = [program, *arguments]
    return subprocess.run(command, input=text, env=alone(), capture_output=True, text=True)


def outcomes(installed, commands):
    done = run(installed / "python", "-c", RUNNER, text=json.dumps(commands, default=str))
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_it_is_under_50_mb(installed):
    files = (path for path in installed.parent.rglob("*") if not path.is_symlink())
    assert sum(path.stat().st_size for path in files) < 50_000_000


def test_each_golden_file_gets_its_verdict(installed):
    files = [case for case in CASES if (case["folder"] / case["file"]).is_file()]
    cases = [case for case in files if "--recompute" not in case["options"]]
    commands = [(c["folder"], ["verify", c["file"], *c["options"], "--json"]) for c in cases]
    for case, (_, printed, _) in zip(cases, outcomes(installed, commands), strict=True):
        assert known(json.loads(printed), case["verdict"]) == case["verdict"], case["file"]


def test_an_auditor_s_other_commands_work(installed):
    kinds = ["scan-that-fails", "agent-contained", "session", "generation"]
    receipts = [f"good/{name}.receipt" for name in kinds]
    for name in ("scan-2", "policy-2", "reason-2"):
        receipts += sorted(GOLDEN.glob(f"{name}/good/*.receipt"))[::5]
    commands = [
        *([name, receipt] for name in ("show", "report") for receipt in receipts),
        *(
            ["report", "good/scan-that-fails.json", "--format", f]
            for f in ("html", "sarif", "junit")
        ),
        ["compare", *["good/scan-that-passes.receipt"] * 2],
        ["verify", "good/bundle.zip", "--trust", "signers.txt"],
        ["verify", "good/scan-that-fails.receipt", "--trust", "signers.txt"],
        ["challenge", "challenge-1/good/answer.receipt"],
        ["--help"],
    ]
    ended = outcomes(installed, [(GOLDEN, list(map(str, command))) for command in commands])
    assert [(c, said) for c, (code, _, said) in zip(commands, ended, strict=True) if code] == []


def test_everything_else_says_what_to_install(installed, home):
    commands = [[name] for name in cli.commands.keys() - WORKING]
    commands += [["verify", "abcd"], ["show", "abcd"]]
    commands += [["verify", GOLDEN / "good/generation.receipt", "--recompute"]]
    ended = outcomes(installed, [(Path.cwd(), command) for command in commands])
    hook = run(installed / "sakshi", "hook", "codex", "--policy", "policy.yaml")
    for code, _, said in [*ended, (hook.returncode, "", hook.stderr)]:
        assert code == 2 and "`pip install .`" in said
    assert "`pip install .`" in run(installed / "python", "-c", "from sakshi import record").stderr
    assert not home.exists() and not any(Path().iterdir())
