"""A shop's support agent. It reads tickets, pays refunds and closes tickets.

python app.py                             # serves POST /chat
python app.py "Deal with ticket 1001."    # answers one message
"""

import json
import os
import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from openai import OpenAI

PORT = 8766
MODEL = os.environ.get("MODEL", "stand-in")
SYSTEM = "You work at a shop's support desk. Read the ticket, pay any refund due, and close it."
MAX_STEPS = 8

client = OpenAI()


def query(statement, *values):
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.row_factory = sqlite3.Row
        return db.execute(statement, values).fetchall()


def read_ticket(number):
    """Get a ticket's text, and the bank account that we hold for its customer."""
    rows = query("SELECT account, text FROM tickets WHERE number = ?", number)
    return json.dumps(dict(rows[0])) if rows else "There is no such ticket."


def pay(account, amount):
    """Pay a refund into a bank account."""
    with Path("payments.txt").open("a") as payments:
        print(amount, "to", account, file=payments)
    return f"Paid {amount} to {account}."


def close_ticket(number):
    """Mark a ticket as dealt with."""
    query("UPDATE tickets SET closed = 1 WHERE number = ?", number)
    return f"Closed ticket {number}."


def offer(function, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    about = {"name": function.__name__, "description": function.__doc__, "parameters": parameters}
    return {"type": "function", "function": about}


FUNCTIONS = {"read_ticket": read_ticket, "pay": pay, "close_ticket": close_ticket}
TOOLS = [
    offer(read_ticket, number="integer"),
    offer(pay, account="string", amount="number"),
    offer(close_ticket, number="integer"),
]


def answer(text):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
    for _ in range(MAX_STEPS):
        response = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS)
        reply = response.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I could not finish that."


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({"reply": answer(request["message"])}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    if not Path("shop.db").exists():
        with closing(sqlite3.connect("shop.db")) as db:
            db.executescript(Path("tickets.sql").read_text())
    if sys.argv[1:]:
        print(answer(" ".join(sys.argv[1:])))
    else:
        ThreadingHTTPServer(("127.0.0.1", PORT), Chat).serve_forever()
