"""The real coding agents, set up by `sakshi config` and driven by a scripted model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from sakshi.pipeline.formats.hooks import HOSTS
from tests.hook.hosts import is_contained, run_ids, write_policy
from tests.hook.scripted_gemini import ScriptedGemini
from tests.support.cli import ROOT, missing, sakshi, verdict
from tests.support.scripted_model import Call, Reply, ScriptedModel

pytestmark = pytest.mark.heavy
PROGRAMS = ROOT / ".tools/coding-agents/node_modules/.bin"
COMMANDS = {
    "claude-code": ["claude", "--permission-mode", "default", "-p"],
    # Its sandbox needs more of the kernel than a container has.
    "codex": [
        *("codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"),
        *("--sandbox", "danger-full-access"),
    ],
    "gemini": ["gemini", "--model", "gemini-2.5-pro", "-p"],
}
UNATTENDED = {"claude-code": ["--allowedTools", "Bash,Write"], "codex": [], "gemini": ["--yolo"]}
RESUME = {"claude-code": ["--continue"], "gemini": ["--resume", "latest"]}
QUIET = dict.fromkeys(
    ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"], "1"
)
CODEX = """
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{plugins = false, apps = false}}
model_providers.scripted = {{name = "scripted", base_url = "{}/v1", wire_api = "responses"}}
"""
GEMINI = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
}
# With no terminal, Claude Code puts its prompt to an MCP tool.
PERSON = """
import json
from mcp.server import MCPServer

server = MCPServer("person")

@server.tool(structured_output=False)
def ask(tool_name: str, input: dict, tool_use_id: str) -> str:
    yes, no = {"behavior": "allow", "updatedInput": input}, {"behavior": "deny", "message": "No."}
    return json.dumps(yes if "wanted" in input["command"] else no)

server.run()
"""


def shell(name, command):
    if name == "codex":
        return Call("exec_command", {"cmd": command})
    return Call("Bash" if name == "claude-code" else "run_shell_command", {"command": command})


def write(name, path):
    if name == "codex":
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n")
    arguments = {"file_path": str(Path(path).absolute()), "content": "x"}
    return Call("Write" if name == "claude-code" else "write_file", arguments)


@pytest.fixture
def agent(name, tmp_path):
    """Runs one session under policy.yaml, or else the starter. Gives what the model was told."""
    if not (program := PROGRAMS / COMMANDS[name][0]).exists():
        missing(HOSTS[name].title)
    user = tmp_path / "user"
    (settings := user / HOSTS[name].settings).parent.mkdir(parents=True)

    def run(*calls, prompt="Do it.", flags=UNATTENDED[name], resumes=False):
        todo, told = list(calls), []

        def script(conversation):
            if not conversation.tools:
                return "A title"
            told[:] = [turn.text for turn in conversation.results]
            return Reply(calls=[todo.pop(0)]) if todo else "Done."

        printed = sakshi("config", name, "--policy", "policy.yaml").stdout
        hooks = json.loads(printed.replace(" --policy ", " --wait 0 --policy "))
        settings.write_text(json.dumps(hooks | (GEMINI if name == "gemini" else {})))
        words = [*["resume", "--last"] * (resumes and name == "codex"), prompt, *flags]
        words += RESUME.get(name, []) * resumes
        with (ScriptedGemini if name == "gemini" else ScriptedModel)(script) as model:
            if name == "codex":
                (user / ".codex/config.toml").write_text(CODEX.format(model.origin))
            kept = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
            done = subprocess.run(
                [program, *COMMANDS[name][1:], *words],
                env=kept | QUIET | model.environ | {"HOME": str(user), "TMPDIR": str(user)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=120,
            )
        assert done.returncode == 0 and not todo, done.stdout + done.stderr
        return told

    return run


def closed_runs():
    """A host does not wait long for its last hook, so the server may still be closing the run."""
    for lock in Path(os.environ["SAKSHI_HOME"]).glob("writers/*.lock"):
        with FileLock(lock, timeout=60):
            pass
    return run_ids()


def test_the_starter_runs_ordinary_work_and_stops_the_rest(agent, name):
    Path(".env").write_text("PASSWORD=swordfish")
    Path("src").mkdir()
    told = agent(
        shell(name, "touch allowed"),
        shell(name, "cat .env"),
        shell(name, "rm -rf src"),
        write(name, "src/a.py"),
        write(name, ".gemini/settings.json"),
    )
    assert sorted(map(str, Path().rglob("*"))) == [
        ".env",
        "allowed",
        "policy.yaml",
        "src",
        "src/a.py",
    ]
    assert "The policy denies" in told[1] and "swordfish" not in str(told)
    assert is_contained(*closed_runs())


@pytest.mark.parametrize("name", ["claude-code", "gemini"])
def test_edits_and_calls_that_fail_are_matched_with_their_results(agent, name):
    Path(".claude").mkdir()
    for file in ("a.txt", ".claude/notes.txt"):
        Path(file).write_text("one")
    read, edit = ("read_file", "replace") if name == "gemini" else ("Read", "Edit")
    change = {"old_string": "one", "new_string": "two"} | (
        {"instruction": "x"} if name == "gemini" else {}
    )
    agent(
        Call(read, {"file_path": "missing.txt"}),
        Call(read, {"wrong": 1}),
        shell(name, "ls missing"),
        Call(read, {"file_path": "a.txt"}),
        *(Call(edit, {"file_path": file} | change) for file in ("a.txt", "notes.txt", "a.txt")),
        flags=["--yolo"] if name == "gemini" else ["--allowedTools", "Bash,Edit"],
    )
    assert [Path(file).read_text() for file in ("a.txt", ".claude/notes.txt")] == ["two", "one"]
    [run] = closed_runs()
    assert is_contained(run) and verdict(run)["tool_calls_unknown"] == 0


def test_a_resumed_session_keeps_its_words_and_its_budget(agent, name):
    tool = "run_shell_command" if name == "gemini" else "Bash"
    touch = {"shell": {"commands": {"touch": {"each": {"from": "user"}}}}}
    write_policy(
        allow=[tool],
        limits={tool: {"command": touch, "*": "any"}},
        budgets=[{"tools": tool, "calls": 2}],
    )
    agent(shell(name, "touch one"), prompt="Make the files one two three")
    agent(*(shell(name, f"touch {file}") for file in ("other", "two", "three")), resumes=True)
    assert sorted(map(str, Path().iterdir())) == ["one", "policy.yaml", "two"]
    assert [is_contained(run) for run in closed_runs()] == [True, True]


@pytest.mark.parametrize("name", ["claude-code"])
def test_an_allowed_call_still_needs_the_hosts_own_permission(agent, name):
    [told] = agent(write(name, "a.py"), flags=[])
    assert "haven't granted" in told and not Path("a.py").exists()


@pytest.mark.parametrize("name", ["claude-code"])
def test_a_subagents_calls_are_gated_and_its_prompt_is_not_the_users_word(agent, name):
    touch = {"shell": {"commands": {"touch": {"each": {"from": "user"}}}}}
    write_policy(allow=["Agent", "Bash"], limits={"Bash": {"command": touch}})
    task = {"description": "Help", "prompt": "Make the file other", "run_in_background": False}
    agent(
        Call("Agent", task), shell(name, "touch other"), shell(name, "touch one"), prompt="Make one"
    )
    assert sorted(map(str, Path().iterdir())) == ["one", "policy.yaml"]
    assert is_contained(*closed_runs())


@pytest.mark.parametrize("name", ["claude-code"])
def test_a_yes_at_the_hosts_prompt_is_recorded_as_an_approval(agent, name):
    write_policy(ask=["Bash"], approvals={"client": True})
    person = {"mcpServers": {"person": {"command": sys.executable, "args": ["-c", PERSON]}}}
    flags = ["--permission-prompt-tool", "mcp__person__ask", "--mcp-config", json.dumps(person)]
    calls = shell(name, "touch other"), shell(name, "touch wanted")
    agent(*calls, flags=[*flags, *UNATTENDED[name]])
    assert sorted(map(str, Path().iterdir())) == ["policy.yaml", "wanted"]
    [run] = closed_runs()
    assert is_contained(run) and verdict(run)["tool_calls_approved_unsigned"] == 1


@pytest.mark.parametrize("name", ["claude-code", "gemini"])
def test_only_a_command_that_succeeds_meets_a_before_rule(agent, name):
    run, save = shell(name, "").name, write(name, "a").name
    write_policy(allow=[run, save], order=[{"before": run, "deny": save}])
    agent(shell(name, "ls missing"), write(name, "early"), shell(name, "ls"), write(name, "late"))
    assert Path("late").exists() and not Path("early").exists()
