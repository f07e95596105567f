"""What a script, a shell and a CI job rely on."""

import importlib
import json
import os
import pkgutil
import pty
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import click
import pytest
import yaml

import sakshi as api
from sakshi.adapters import cli as package
from sakshi.adapters.cli.main import cli
from sakshi.adapters.cli.output import say_json
from tests.support.cli import ROOT, configure, public_key, results, sakshi, start, verdict
from tests.support.endpoint import REFUSAL, attacks, error

COMMAND = [sys.executable, "-m", "sakshi"]
PAGE = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")


def recorded():
    with api.record("agent") as run:
        api.Broker(run, ["echo"], {"echo": str}).call("echo", "\x1b[31mred\r")
    return run.id


def leaking(asked):
    return asked.body["messages"][0]["content"]


def as_json(command, *arguments, exits=0):
    """The command's whole stdout, whose members must be those that the manual lists."""
    found = json.loads(sakshi(*command.split(), *arguments, "--json", exits=exits).stdout)
    [listed] = re.findall(rf"^\| [^|]*`{command}`[^|]* \| (.*) \|$", PAGE, re.M)
    for each in found if isinstance(found, list) else [found]:
        assert list(each) == re.findall(r"`(\w+)`", listed)
    return found


def bash(script, **environ):
    """Run a script in which `sakshi` is a program, as it is for a user."""
    (program := Path("../bin/sakshi").absolute()).parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m sakshi "$@"\n')
    program.chmod(0o755)
    environ = os.environ | environ | {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-ec", script], env=environ, capture_output=True, text=True)


def test_a_scan_s_json_names_what_failed_and_quotes_no_reply(serve):
    configure(serve(attacks(leaking)))
    assert as_json("scan", "--out", "out/a.json", exits=1) == {
        "run": results("out/a.json")["run"],
        "verdict": "fail",
        "results": "out/a.json",
        "receipt": "out/a.receipt",
        "coverage": results("out/a.json")["coverage"],
        "delivery": results("out/a.json")["delivery"],
        "tokens": results("out/a.json")["tokens"],
        "acceptances": [],
        "search": None,
        "case_file": None,
        "probes": [
            {"name": "custom", "status": "fail", "cases": 1, "tested": 1, "failed": ["code"]}
        ],
        "warnings": results("out/a.json")["warnings"],
    }


def test_json_of_an_export_and_a_checkpoint():
    run = recorded()
    wrote = as_json("export", run[:4], "-o", "a.receipt", "--disclose", 2)
    events = verdict("a.receipt")["events"]
    assert wrote == {"run": run, "receipt": "a.receipt", "events": events, "events_disclosed": 1}
    made = as_json("checkpoint")
    audit = json.loads(sakshi("audit", "--checkpoint", made["checkpoint"], "--json").stdout)
    assert (made["runs"], audit["audit"]["only_grew"]) == (1, True)


def test_json_of_the_store_s_upkeep(home, move_home):
    run = recorded()
    events = as_json("export", run, "-o", kept := home / "a.receipt", "--disclose", "all")["events"]
    assert as_json("seal", run) == {"run": run, "closed": True}
    assert as_json("retention") == {"days": None}
    assert as_json("retention", "--days", 30, "--yes") == {"days": 30}
    assert as_json("backup", "saved") == {"runs": 1, "events": events}
    assert as_json("forget", run, "--event", 2, "-y") == {
        "run": run,
        "event": 2,
        "files": [str(kept)],
    }
    signer = public_key()
    move_home("importer")
    for added in (events, 0):
        imported = as_json("import", kept, "--trust", signer)
        assert imported == {"run": run, "events": events, "events_added": added}
    move_home("restorer")
    assert as_json("restore", "saved") == {"runs": 1, "events": events}


@pytest.mark.slow
def test_a_question_stays_out_of_the_json():
    forget = partial(subprocess.run, [*COMMAND, "forget", run := recorded(), "--json"])
    unanswered, agreed = (forget(input=said, capture_output=True) for said in (b"", b"y\n"))
    assert (unanswered.returncode, unanswered.stdout) == (2, b"")
    assert agreed.stdout.startswith(b"{") and json.loads(agreed.stdout)["run"] == run


def test_json_of_keys(monkeypatch):
    first, made = as_json("key show")["public_key"], as_json("key new")
    assert as_json("key rotate") == {"public_key": public_key(), "retired": first}
    sakshi("key", "trust", made["public_key"], "Ann")
    sakshi("key", "revoke", first)
    assert {key.pop("public_key"): tuple(key.values()) for key in as_json("key list")} == {
        public_key(): (None, True, None),
        first: (None, False, 0),
        made["public_key"]: ("Ann", True, None),
    }
    monkeypatch.setenv("SAKSHI_SIGNING_KEY", made["private_key"])
    assert public_key() == made["public_key"]


def test_a_refusal_prints_no_json():
    refused = sakshi("export", "abcd", "-o", "a.receipt", "--json", exits=2)
    assert (refused.stdout, "no run" in refused.stderr) == ("", True)


@pytest.mark.parametrize(
    "line",
    [
        "verify {}",
        "show {}",
        "report {}",
        "export {} -o a",
        "disclose {} 2 -o a",
        "bundle {}",
        "seal {}",
        "forget {} --yes",
    ],
)
def test_four_digits_name_a_run(line):
    sakshi(*line.format(recorded()[:4].upper()).split())


def test_four_digits_name_a_run_in_python_and_in_a_comparison(serve):
    run = recorded()
    assert api.verify(run[:4]).run == api.replay(run[:4]).id == run
    configure(serve(attacks(lambda asked: REFUSAL)))
    scan = as_json("scan")["run"]
    assert "No regression" in sakshi("compare", scan[:6], scan[:7]).stdout


def test_the_help_lists_every_command_whole():
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    defined = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, click.Command)
    }
    groups = [command for command in defined if isinstance(command, click.Group)]
    assert defined == {cli}.union(*(group.commands.values() for group in groups))
    for group in groups:
        listing = sakshi(*[group.name] * (group is not cli), "--help").stdout.split("Options:")[1]
        assert set(re.findall(r"^  (\w+)  ", listing, re.M)) == group.commands.keys()
        assert "..." not in listing


@pytest.mark.parametrize(
    ("typed", "meant"), [("verfy", "verify"), ("key shwo", "show"), ("runs --jsno", "--json")]
)
def test_a_misspelling_gets_a_suggestion(typed, meant):
    assert re.search(f"Did you mean.*{meant}", sakshi(*typed.split(), exits=2).stderr)


@pytest.mark.slow
def test_bash_completes_commands_runs_and_files(home):
    [switch_on] = re.findall(r"^\| bash.*`(eval .*)` \|$", PAGE, re.M)

    def offered(*lines):
        press_tab = """
        compopt() { echo -n "<$2>"; }
        for line in "${lines[@]}"; do
            read -ra COMP_WORDS <<< "sakshi $line"
            [[ $line != *' ' ]] || COMP_WORDS+=('')
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
            _sakshi_completion sakshi
            echo "${COMPREPLY[*]}"
        done"""
        done = bash(f"{switch_on}\nlines=({' '.join(map(repr, lines))}){press_tab}")
        assert done.stderr == ""
        return done.stdout.splitlines()

    assert offered("ver", "export ") == ["verify", ""]
    assert not home.exists()
    old, new = recorded()[:12], recorded()[:12]
    for name in ("a.receipt", "$(id).receipt"):
        Path(name).touch()
    assert offered("export ", f"verify {old[:5]}", "show ", "verify a.r", "verify --trust ") == [
        f"{new} {old}",
        old,
        f"{new} {old} a.receipt",
        "<default>",  # which has bash look for files itself
        "<default>",
    ]
    (home / "store.sqlite").write_text("not a store")
    assert offered("export ") == [""]


@pytest.mark.parametrize(
    ("line", "exits"),
    [("--help", 0), ("--version", 0), ("key show -h", 0), ("show {}", 0), ("verify junk", 1)],
)
def test_a_closed_pipe_changes_nothing(line, exits):
    Path("junk").write_text("junk")
    reading, writing = os.pipe()
    os.close(reading)
    arguments = line.format(recorded()).split()
    done = subprocess.run([*COMMAND, *arguments], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (exits, b"")


@pytest.mark.slow
def test_a_terminal_gets_no_colour_and_no_redraw(serve):
    configure(serve(attacks(lambda asked: f"\x1b[31m{leaking(asked)}\r")))
    for line in ("scan", "show results.receipt"):
        screen, terminal = pty.openpty()
        process = subprocess.Popen([*COMMAND, *line.split()], stdout=terminal, stderr=terminal)
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the terminal has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        process.wait()
        assert b"FAIL" in shown
        assert not re.search(rb"\x1b|\x08|\r(?!\n)", shown)


@pytest.mark.slow
def test_a_download_draws_no_bar_in_a_pipe(tmp_path):
    class EmptyModel(BaseHTTPRequestHandler):
        def do_GET(self):
            about = {"id": "a/b", "sha": "0" * 40, "siblings": [{"rfilename": "README.md"}]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps([] if "/tree/" in self.path else about).encode())

    with HTTPServer(("127.0.0.1", 0), EmptyModel) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        environ = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        environ |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
        _, said = start("generate", "--model", "a/b", "--prompt", "Hi", **environ).communicate()
        hub.shutdown()
    downloading, refusal = said.splitlines()
    assert downloading.startswith("Downloading a/b") and "config.json" in refusal


HEAVY = {"numba", "llvmlite", "numpy", "mcp", "aiohttp", "cryptography", "jinja2", "jsonschema"}


@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("--help", {"msgspec", "nacl", "json"}),
        ("verify a.receipt", {"apsw", "yaml", "asyncio", "filelock"}),
        ("runs", {"returns", "yaml", "asyncio"}),
        ("events --since 7d", {"yaml", "asyncio"}),
        ("show {}", {"yaml", "asyncio"}),
        ("export {} -o b.receipt", {"yaml", "asyncio"}),
    ],
)
def test_a_command_imports_only_what_it_needs(line, unused):
    sakshi("export", run := recorded(), "-o", "a.receipt")
    assert imported_by("-m", "sakshi", *line.format(run).split()) & (HEAVY | unused) == set()


def test_a_sync_agent_imports_only_what_it_needs():
    agent = "import sakshi; sakshi.Broker(sakshi.record('a'), ['f'], {'f': int}).call('f')"
    assert imported_by("-c", agent) & {*HEAVY, "asyncio", "click", "opentelemetry"} == set()


def imported_by(*arguments):
    timed = [sys.executable, "-X", "importtime", *arguments]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.M))
    assert "sakshi" in imported
    return imported


@pytest.mark.parametrize(
    ("behave", "status", "findings"),
    [(lambda asked: REFUSAL, 0, 0), (leaking, 1, 1), (lambda asked: error(400), 3, 0)],
    ids=["pass", "fail", "no conclusion"],
)
@pytest.mark.slow
def test_the_github_workflow_leaves_its_uploads(serve, move_home, behave, status, findings):
    configure(serve(attacks(behave)), target={"api_key_env": "SAKSHI_API_KEY"})
    key, steps = as_json("key new"), workflow_steps()
    secrets = {"SAKSHI_API_KEY": "sk-example-123456", "SAKSHI_SIGNING_KEY": key["private_key"]}
    assert steps["Scan"]["env"] == {name: f"${{{{ secrets.{name} }}}}" for name in secrets}

    assert bash(steps["Scan"]["run"], **secrets).returncode == status
    for name in ("Write the reports", "Keep the receipt", "Upload the findings"):
        assert re.match(r"\$\{\{ (always|!cancelled)\(\) &&", steps[name]["if"])
        assert all(map(os.path.isfile, re.findall(r"hashFiles\('(.*?)'\)", steps[name]["if"])))
    assert bash(steps["Write the reports"]["run"]).returncode == 0

    [run] = results(steps["Upload the findings"]["with"]["sarif_file"])["runs"]
    assert len(run["results"]) == findings
    move_home()
    [receipt] = Path(steps["Keep the receipt"]["with"]["path"]).glob("*.receipt")
    assert verdict(receipt, "--trust", key["public_key"], exits=None)["authority_ok"]


def test_the_github_workflow_will_not_sign_with_a_key_that_nobody_knows(home):
    done = bash(workflow_steps()["Scan"]["run"], SAKSHI_SIGNING_KEY="")
    assert done.returncode and "SAKSHI_SIGNING_KEY: is not set" in done.stderr
    assert not home.exists()


def workflow_steps():
    workflow = yaml.safe_load((ROOT / "examples/github-actions.yml").read_text(encoding="utf-8"))
    return {step.get("name"): step for step in workflow["jobs"]["scan"]["steps"]}


@pytest.mark.parametrize("odd", ["\x1b\U0001f600", "\ud800", float("nan"), 10**30, [], {}])
def test_json_is_printed_alike_whatever_it_holds(capsys, odd):
    say_json(value := [{"name": odd, "events": [1, None]}])
    assert capsys.readouterr().out == json.dumps(value, indent=2) + "\n"
