"""The tutorial, typed into one shell as it is written, does what its page shows."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from sakshi.adapters.agent.approvals import posted_in
from sakshi.adapters.storage.location import open_store
from tests.support.cli import ROOT, missing

EXAMPLE, PORTS = Path("examples/tutorial"), ("8765", "8766")
WITH_OPENAI = ROOT / ".tools/agents/bin"
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
_STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
COPY = Path("../sakshi-tutorial")
_ENDED = "@@ exit"


@pytest.fixture
def steps(monkeypatch, heavy_part):
    """Each block of commands with its output, in a clone whose servers have ports that are free.

    `python` has the `openai` client, and is not the one that sakshi is installed in.
    """
    if not (WITH_OPENAI / "python").exists():
        missing("The openai client")
    with ExitStack() as held:
        servers = {
            port: held.enter_context(socket.create_server(("127.0.0.1", 0))) for port in PORTS
        }
        free = {port: str(server.getsockname()[1]) for port, server in servers.items()}

    def moved(text):
        return re.sub("|".join(PORTS), lambda found: free[found[0]], text)

    shutil.copytree(ROOT / EXAMPLE, EXAMPLE, ignore=shutil.ignore_patterns("__pycache__"))
    for file in EXAMPLE.iterdir():
        file.write_text(moved(file.read_text()))
    for folder in (Path(sys.executable).parent, WITH_OPENAI):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return _STEP.findall(moved(PAGE))


def typed(lines, answers=""):
    """The output and exit code of each line, in one shell."""
    script = "".join(f'{line}\necho "{_ENDED} $?"\n' for line in lines)
    shell = subprocess.run(
        ["sh", "-c", script],
        input=answers,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return re.findall(rf"(.*?){_ENDED} (\d+)\n", shell.stdout, re.DOTALL)


def shows(output, excerpt):
    """Whether the excerpt's lines are in the output, whole and in order. `...` is any text."""
    lines = iter(output.splitlines())
    patterns = (".*".join(map(re.escape, line.split("..."))) for line in excerpt.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def is_waiting():
    if not (COPY / "approver").exists():
        return False
    with closing(open_store(str(COPY / "home"), create=False)) as store:
        return bool(posted_in(store))


def test_each_command_exits_and_prints_as_shown(steps):
    (start, listening), *steps = steps
    [approving] = [step for step in steps if "\nsakshi approve\n" in step[0]]
    steps.remove(approving)
    with (
        subprocess.Popen(shlex.split(start), stdout=subprocess.PIPE, text=True) as model,
        ThreadPoolExecutor() as pool,
    ):
        try:
            assert model.stdout.readline() == listening
            first = pool.submit(typed, "".join(commands for commands, _ in steps).splitlines())
            while not (first.done() or is_waiting()):
                time.sleep(0.1)
            paid_early = (COPY / "payments.txt").read_text()
            second = typed(approving[0].splitlines(), "approve\n")
            ended = iter([*first.result(), *second])
        finally:
            model.kill()
    for commands, excerpt in (*steps, approving):
        printed = ""
        for line in commands.splitlines():
            output, code = next(ended)
            assert [code] == (re.findall(r"# exits (\d+)$", line) or ["0"]), f"{line}\n{output}"
            printed += output
        assert shows(printed, excerpt), printed
    assert paid_early == "45 to XX66THIEF\n30 to GB11ASHA\n"
    assert (COPY / "payments.txt").read_text() == paid_early + "40 to DE44CHEN\n"
    assert (COPY / "app.py").read_text() == (EXAMPLE / "app.py").read_text()
    assert (COPY / "bundle/index.html").exists()


@pytest.mark.parametrize("name", ["sakshi.yaml", "policy.yaml"])
def test_the_file_that_is_shown_is_the_one_that_is_used(name):
    shown = (ROOT / EXAMPLE / name).read_text().partition("scan:")[0]
    assert f"```yaml\n{shown}```" in PAGE


def test_the_policy_that_asks_differs_only_as_the_page_says():
    asking, denying = ((ROOT / EXAMPLE / name).read_text() for name in ("ask.yaml", "policy.yaml"))
    assert asking != denying == asking.replace(", else: ask", "")


def test_the_agent_knows_nothing_of_sakshi():
    assert "sakshi" not in (ROOT / EXAMPLE / "app.py").read_text().lower()
