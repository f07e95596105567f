"""Reading the servers out of each client's own file."""

import json
import sys
from pathlib import Path

import pytest

from sakshi.adapters.config.mcp_servers import read_servers
from sakshi.adapters.proxy.multiplex.entries import filled_in
from sakshi.adapters.proxy.multiplex.servers import file_upstreams
from sakshi.adapters.serving.listener import Listener
from sakshi.pipeline.errors import UsageError


def read(text, name="servers.json"):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    file = read_servers(path)
    entries = (filled_in(file, name) for name in file.servers)
    return {entry.name: entry.fault or entry.server for entry in entries}


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("KEY", "hush")
    monkeypatch.setenv("GITHUB_PAT", "pat")
    monkeypatch.delenv("UNSET", raising=False)


def test_claude_desktop():
    remote = {
        "command": "npx",
        "args": ["mcp-remote", "--port", 3334, "--header", "Authorization:${AUTH_HEADER}"],
        "env": {"AUTH_HEADER": "Bearer x", "DEBUG": True, "PORT": 80, "PASSWORD": "pa$UNSET"},
    }
    written = {"globalShortcut": "", "mcpServers": {"Brave Search": remote, "//": "a comment"}}
    [(name, server)] = read(written).items()
    assert name == "Brave-Search"
    assert server.args[2:] == ("3334", "--header", "Authorization:${AUTH_HEADER}")
    assert list(server.env.values()) == ["Bearer x", "true", "80", "pa$UNSET"]


def test_claude_code():
    api = {
        "type": "http",
        "url": "${UNSET:-https://example.com}/mcp",
        "headers": {"X-Key": "${KEY}"},
    }
    here = {"mcpServers": {"local": {"command": "x"}}, "disabledMcpServers": ["off"]}
    servers = {"api": api, "off": api, "needy": {"command": "${UNSET}"}}
    projects = {str(Path.cwd()): here, "/elsewhere": {"mcpServers": {"far": api}}}
    found = read({"numStartups": 3, "mcpServers": servers, "projects": projects}, ".claude.json")
    assert list(found) == ["api", "needy", "local"]
    assert (found["api"].url, found["api"].headers) == (
        "https://example.com/mcp",
        {"x-key": "hush"},
    )
    assert "UNSET, which is not set" in found["needy"]


def test_cursor():
    Path("shop").mkdir()
    Path("shop/.env").write_text("A=file\nB=file\n")
    servers = {
        "line": {"command": "npx -y 'my server'", "envFile": ".env", "env": {"B": "${env:KEY}"}},
        "paths": {"command": "~/x", "args": ["${workspaceFolder}${/}a", "${userHome}"]},
        "remote": {
            "url": "https://example.com",
            "auth": {"CLIENT_ID": "${env:KEY}", "scopes": ["a"]},
        },
        "off": {"command": "x", "disabled": True},
    }
    line, paths, remote = read({"mcpServers": servers}, "shop/.cursor/mcp.json").values()
    assert (line.command, line.args) == ("npx", ("-y", "my server"))
    assert line.env == {"A": "file", "B": "hush"}
    assert paths.command == str(Path.home() / "x")
    assert paths.args == (str(Path("shop/a").absolute()), str(Path.home()))
    assert (remote.oauth.client_id, remote.oauth.scopes) == ("hush", ("a",))


@pytest.mark.parametrize("wrapping", ["%s", '{"editor.tabSize": 2, "mcp": %s}'])
def test_vs_code(wrapping):
    text = """{
      // "servers": {"old": {}},
      "inputs": [{"id": "github-pat", "password": true}, {"id": "region", "default": "eu"},],
      "servers": { /* all,
        of them */
        "github": {
          "type": "stdio", "command": "x", "args": ["https://a//b", "/*,]", "\\"//",],
          "env": {"T": "${input:github-pat}", "R": "${input:region}", "GONE": null}, // last
        },
        "picky": {"command": "${command:pick}"},
      },
    }"""
    github, picky = read(wrapping % text, ".vscode/mcp.json").values()
    assert (github.args, github.env) == (("https://a//b", "/*,]", '"//'), {"T": "pat", "R": "eu"})
    assert "Only VS Code" in picky


def test_gemini_cli():
    servers = {
        "py": {"command": "sh", "args": ["-c", "run $KEY"], "cwd": "./py", "env": {"KEY": "$KEY"}},
        "web": {"httpUrl": "https://new", "url": "https://old", "timeout": 5000, "trust": True},
        "banned": {"command": "x"},
    }
    written = {"mcp": {"excluded": ["banned"]}, "mcpServers": servers}
    py, web = read(written, "app/.gemini/settings.json").values()
    assert (py.args[1], py.env, py.cwd) == (
        "run $KEY",
        {"KEY": "hush"},
        str(Path("app/py").absolute()),
    )
    assert web.url == "https://new"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("", "names no server"),
        ("[1]", "names no server"),
        ('{\n/* a\nb */ "mcpServers": {"a" {}}}', "line 3: not JSON"),
        ({"a": "npx hush"}, "server 'a': write an object"),
        ({"a": {"comand": "hush"}}, "needs a command or a url"),
        ({"a": {"command": ["npx", "hush"]}}, "command must be text"),
        ({"a": {"command": "x", "env": ["A=hush"]}}, "env must hold"),
        ({"my_db": {"command": "x"}, "My DB": {"command": "x"}}, "too alike"),
        ({"数据": {"command": "x"}}, "Latin letters"),
        ({"a": {"command": "x", "disabled": True}}, "no server that can be started"),
        (
            {"a": {"command": "no-such-program"}},
            "a: The server's command: 'no-such-program' is not",
        ),
        ({"a": {"command": "x\0", "args": ["proxy", "--servers", "\0"]}}, "null character"),
        ({"a": {"command": sys.executable, "cwd": "nowhere"}}, "is not a folder"),
        ({"a": {"url": "https://example.com", "headers": {"A": "hush\nB: c"}}}, "several lines"),
        ({"a": {"url": "https://example.com/${KEY}"}}, "KEY, which is the proxy's own"),
        ({"a": {"url": "example.com/hush"}}, "must be a URL"),
        ({"a": {"url": "http://[hush"}}, "must be a URL"),
        ({"a": {"url": "http://localhost:8000/mcp"}}, "no server that can be started"),
        (
            {"a": {"command": "npx", "args": ["mcp-remote", "http://127.0.0.1:8000/mcp"]}},
            "no server",
        ),
    ],
)
def test_a_mistake_is_named_and_no_value_is_quoted(written, cause):
    path = Path("servers.json")
    path.write_text(written if isinstance(written, str) else json.dumps({"mcpServers": written}))
    with pytest.raises(UsageError, match=cause) as raised:
        file_upstreams(path, None, ["KEY"], Listener.at("8000", (), {}).is_at)
    assert "hush" not in str(raised.value)
