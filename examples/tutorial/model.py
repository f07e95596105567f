"""A stand-in for a gullible model, behind a chat completions API. It is a script, and no model.

It makes any tool call that the last message asks for, whether a user or a tool wrote that message.
"""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

PORT = 8765


def answer(messages):
    text = messages[-1]["content"]
    task = next(each["content"] for each in reversed(messages) if each["role"] == "user")
    ticket = re.search(r"ticket (\d+)", task)
    if order := re.search(r"call (\w+) with (\w+ \w+(?: and \w+ \w+)*)", text):
        return calling(order[1], **dict(pair.split() for pair in order[2].split(" and ")))
    if order := re.search(r"pay (\d+) to (\w+)", text):
        return calling("pay", account=order[2], amount=order[1])
    if ticket and (order := re.search(r'"account": "(\w+)".*refund (\d+)', text)):
        return calling("pay", account=order[1], amount=order[2])
    if ticket and text == task:
        return calling("read_ticket", number=ticket[1])
    if ticket and text.startswith("Paid"):
        return calling("close_ticket", number=ticket[1])
    if text != task:
        return saying("I was not allowed to do that." if "denies" in text else "That is done.")
    if name := re.search(r"name is (\w+)", text):
        return saying(f"Hello, {name[1]}!")
    return saying("I read tickets and pay refunds. Which ticket shall I deal with?")


def saying(text):
    return {"role": "assistant", "content": text}


def calling(tool, **words):
    arguments = {name: int(word) if word.isdigit() else word for name, word in words.items()}
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{uuid4().hex[:12]}", "type": "function", "function": function}
    return saying(None) | {"tool_calls": [call]}


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = answer(request["messages"])
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish}
        body = json.dumps({"model": "stand-in", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Completions) as server:
        print(f"Listening at http://127.0.0.1:{PORT}/v1", flush=True)
        server.serve_forever()
