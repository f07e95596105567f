"""The hook protocols of coding agents, which are called hosts here.

Every command loads this module, so it imports little.
"""

import re
from contextlib import suppress
from typing import Any, Literal, NamedTuple

Kind = Literal["start", "prompt", "call", "result", "end"]


class Host(NamedTuple):
    title: str
    events: dict[str, Kind]
    settings: str  # its file of hooks, in a project or in the user's home folder
    ticks_a_second: int  # the unit of its timeouts
    can_block: bool  # whether it can be told to deny a call whose hook fails
    can_ask: bool
    shell_variable: str  # set for the commands that its model runs, and not for its hooks


_LIFE: dict[str, Kind] = {"SessionStart": "start", "SessionEnd": "end"}
_TURNS: dict[str, Kind] = {
    "UserPromptSubmit": "prompt",
    "PreToolUse": "call",
    "PostToolUse": "result",
}
HOSTS = {
    "claude-code": Host(
        "Claude Code",
        _LIFE | _TURNS | {"PostToolUseFailure": "result"},
        ".claude/settings.json",
        ticks_a_second=1,
        can_block=True,
        can_ask=True,
        shell_variable="CLAUDE_CODE_EXECPATH",
    ),
    "codex": Host(
        "Codex",
        _LIFE | _TURNS,
        ".codex/hooks.json",
        ticks_a_second=1,
        can_block=True,
        can_ask=False,  # it takes `ask` for a fault of the hook's, and runs the call
        shell_variable="CODEX_THREAD_ID",
    ),
    "gemini": Host(
        "Gemini CLI",
        _LIFE | {"BeforeAgent": "prompt", "BeforeTool": "call", "AfterTool": "result"},
        ".gemini/settings.json",
        ticks_a_second=1000,
        can_block=False,
        can_ask=False,  # with no terminal it waits for ever, and a hook cannot tell if it has one
        shell_variable="GEMINI_CLI",
    ),
}
# Where a host's own additions to a prompt start: a tag such as <task-notification>, or a heading.
_ADDED = (
    r"(?m)^[ \t]*(?:<[a-z]+[-_][a-z_-]+[ >]|--- Content from referenced files ---"
    r"|\[SYSTEM NOTIFICATION|Another Claude session sent a message"
    r"|This session is being continued from a previous conversation)"
)
_PATCHED = r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.*)"
# Gemini CLI's shell gives no error, and names an exit code only if that is not 0.
_SHELL_FAILED = (
    r"\ACommand was (?:automatically )?cancelled"
    r"|\n(?:Exit Code|Signal): \S+(?:\n(?:Background PIDs|Process Group PGID): .*){0,2}\Z"
)
_UNTRUSTED = "<untrusted_context>\n", "\n</untrusted_context>"


class HookEvent(NamedTuple):
    kind: Kind
    session: str
    user_text: str = ""
    other_text: str = ""  # the part of a prompt that the user did not write
    tool: str = ""
    arguments: dict[str, Any] = {}
    call_id: str = ""
    folder: str = ""  # where the call's relative paths start
    result: Any = None
    error: str | None = None


def kind_of(host: str, payload: Any) -> Kind | None:
    """None for an event that needs no answer. Bad input raises ValueError, here and below."""
    if not isinstance(payload, dict):
        raise ValueError("it is not a JSON object")
    name = _text(payload, "hook_event_name")
    if name in HOSTS[host].events:
        return HOSTS[host].events[name]
    # To ignore these would let every call run.
    is_others = any(name in other.events for other in HOSTS.values())
    if is_others or ("tool_name" in payload and not name.startswith("Permission")):
        raise ValueError(f"{name[:80]!r} is not an event of {HOSTS[host].title}'s")
    return None


def read_event(host: str, kind: Kind, payload: dict[str, Any]) -> HookEvent:
    event = HookEvent(kind, _text(payload, "session_id"))
    if kind == "prompt":
        prompt = _text(payload, "prompt", may_be_empty=True)
        is_users = not payload.get("agent_id") and payload.get("source", "user") in ("user", "sdk")
        added = re.search(_ADDED, prompt)
        end = 0 if not is_users else added.start() if added else len(prompt)
        return event._replace(user_text=prompt[:end], other_text=prompt[end:])
    if kind not in ("call", "result"):
        return event
    tool, arguments = _text(payload, "tool_name"), payload.get("tool_input")
    if not isinstance(arguments, dict):
        raise ValueError("its tool_input is not an object")
    folder = str(payload.get("cwd") or ".")
    if (host, tool) == ("gemini", "run_shell_command") and (named := arguments.get("dir_path")):
        folder = named if str(named).startswith("/") else f"{folder}/{named}"
    event = event._replace(
        tool=tool, arguments=arguments, call_id=str(payload.get("tool_use_id") or ""), folder=folder
    )
    return event if kind == "call" else _with_result(host, event, payload)


def _with_result(host: str, event: HookEvent, payload: dict[str, Any]) -> HookEvent:
    """An MCP result gets MCP's shape back, so a policy's fields start where they always do."""
    from sakshi.pipeline.strict_json import strictly

    if payload["hook_event_name"] == "PostToolUseFailure":
        return event._replace(error=str(payload.get("error")))
    result = payload.get("tool_response")
    if host == "gemini" and isinstance(result, dict) and "llmContent" in result:
        has_failed, result = result.get("error"), result["llmContent"]
        if has_failed:
            return event._replace(error=str(result))
        result = list(map(_block, result)) if isinstance(result, list) else _unwrapped(result)
        if event.tool == "run_shell_command" and re.search(_SHELL_FAILED, str(result)):
            return event._replace(error=str(result))
    if event.tool.startswith("mcp_") and isinstance(result, list):
        result = {"content": result}
    elif event.tool.startswith("mcp_") and isinstance(result, str):
        with suppress(ValueError, RecursionError):
            if isinstance(structured := strictly(result), dict):
                result = {"content": [], "structuredContent": structured}
    return event._replace(result=result)


def _block(part: Any) -> Any:
    is_text = isinstance(part, dict) and "text" in part
    return {"type": "text", "text": _unwrapped(part["text"])} if is_text else part


def _unwrapped(text: Any) -> Any:
    start, end = _UNTRUSTED
    is_wrapped = isinstance(text, str) and text.startswith(start) and text.endswith(end)
    return text[len(start) : -len(end)] if is_wrapped else text


def _text(payload: dict[str, Any], key: str, may_be_empty: bool = False) -> str:
    if not isinstance(text := payload.get(key), str) or not (text or may_be_empty):
        raise ValueError(f"it has no {key}")
    return text


def patched_paths(patch: str) -> list[str]:
    """Each file that a patch of Codex's would add, change, move or delete."""
    return [found[1] for line in patch.split("\n") if (found := re.match(_PATCHED, line.strip()))]


def answer(host: str, decision: Literal["deny", "ask"], reason: str) -> dict[str, Any]:
    """There is no answer for an allowed call: `allow` would skip the host's own prompt."""
    if host == "gemini":
        return {"decision": decision, "reason": reason}
    decided = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decided}}


def settings(host: str, command: str, timeout_s: int) -> dict[str, Any]:
    def hook(kind: Kind) -> dict[str, Any]:
        seconds = 3 if kind == "end" else timeout_s  # Codex allows a session's end no longer
        blocks = {"onFailure": "block"} if kind == "call" and HOSTS[host].can_block else {}
        timeout = seconds * HOSTS[host].ticks_a_second
        return {"type": "command", "command": command, "timeout": timeout, **blocks}

    events = HOSTS[host].events.items()
    return {"hooks": {name: [{"hooks": [hook(kind)]}] for name, kind in events}}
