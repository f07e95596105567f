"""What the HTTP endpoint turns away, and what becomes of a call when its server fails."""

import json
import socket
from pathlib import Path

import httpx

from tests.proxy.wire import MODERN, call, endings, received, request


def modern(tool, **arguments):
    message = call(tool, **arguments)
    message["params"]["_meta"] = MODERN
    version = MODERN["io.modelcontextprotocol/protocolVersion"]
    return message, {"mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": tool}


def test_only_a_caller_with_the_right_host_origin_and_token_is_served(proxy, monkeypatch):
    monkeypatch.setenv("PROXY_TOKEN", "open-sesame")
    flags = "--listen", 0, "--token", "PROXY_TOKEN", "--host", "gate.example"
    url = proxy("--allow", "echo", *flags).said("listening on ")
    assert url.startswith("http://127.0.0.1:")
    message, headers = modern("echo", do="environ")
    with httpx.Client(headers=headers | {"authorization": "Bearer open-sesame"}) as http:
        for name, value, status in [
            ("host", "evil.example", 421),
            ("origin", "http://localhost.evil.example", 403),
            ("origin", "null", 403),
            ("authorization", "Bearer guess", 401),
            ("content-type", "text/plain", 415),
        ]:
            assert http.post(url, json=message, headers={name: value}).status_code == status
        assert received() == []
        reply = http.post(url, json=message, headers={"origin": "https://gate.example"}).json()
    assert reply["id"] == 1 and "PATH" in reply["result"] and "PROXY_TOKEN" not in reply["result"]


def test_headers_that_disagree_with_the_body_are_refused(proxy):
    schema = {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    Path("tools.json").write_text(json.dumps([{"name": "echo", "inputSchema": schema}]))
    url = proxy("--allow", "echo", "--listen", 0).said("listening on ")
    message, headers = modern("echo", region="é")
    headers["mcp-param-region"] = "=?base64?w6k=?="
    wrong = [[*(headers | {name: "wipe"}).items()] for name in headers]
    wrong += [[*headers.items(), ("mcp-name", "wipe")], [*headers.items()][:-1]]
    with httpx.Client() as http:
        for each in wrong:
            response = http.post(url, json=message, headers=each)
            assert (response.status_code, response.json()["error"]["code"]) == (400, -32020), each
        assert http.post(url, json=[message], headers=headers).status_code == 400
        assert received("tools/call") == []
        assert "result" in http.post(url, json=message, headers=headers).json()


def test_a_session_ends_with_its_server_and_the_proxy_goes_on(proxy):
    url = proxy("--allow", "echo", "--listen", 0).said("listening on ")
    with httpx.Client(timeout=30) as http:
        first, second = (
            {"mcp-session-id": http.post(url, json=request("initialize")).headers["mcp-session-id"]}
            for _ in range(2)
        )
        assert http.post(url, json=call("echo")).status_code == 400
        reply = http.post(url, json=call("echo", do="die"), headers=first).json()
        assert reply["error"]["code"] == -32000
        assert http.post(url, json=call("echo"), headers=first).status_code == 404
        assert "result" in http.post(url, json=call("echo"), headers=second).json()
        assert http.delete(url, headers=second).status_code == 204
        assert http.post(url, json=call("echo"), headers=second).status_code == 404
        for do, outcome in (("die", "error"), ("echo", "result")):
            message, headers = modern("echo", do=do)
            assert outcome in http.post(url, json=message, headers=headers).json()
    assert endings() == ["unknown", "returned", "unknown", "returned"]


def test_an_unreachable_server_gives_an_error_that_quotes_no_url(proxy):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/hush?key=hush"
        client = proxy("--url", url, policy={"allow": ["echo"], "prompts": ["p"]}, server=())
        replies = [client.ask(call("echo")), client.ask(request("prompts/get", name="p"))]
    assert [reply["error"]["code"] for reply in replies] == [-32000, -32000]
    assert "hush" not in json.dumps(replies) + client.stderr
    assert endings() == ["unrun"]
