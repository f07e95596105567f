"""The real vitnify package, as the maker and the judge of receipts."""

import json
from dataclasses import asdict
from pathlib import Path

from vitnify.certificate import (
    ExecutionCertificate,
    gen_ed25519,
    issue_certificate,
    verify_authorized,
)
from vitnify.events import Event, EventLog

FILE = Path("receipt.json")
PRIVATE, PUBLIC = gen_ed25519()
ALLOWED = "tool_call", {"tool": "read_docs", "decision": "ALLOW", "result": "r"}
DENIED = "tool_call", {"tool": "send_email", "decision": " Deny "}


def issue(*events, program="label", doctor=lambda log: None):
    log = EventLog()
    for kind, payload in events:
        log.append(kind, payload)
    doctor(log.events)
    certificate, _ = issue_certificate(program, ["read_docs"], log, priv=PRIVATE)
    written = {"certificate": asdict(certificate), "log": list(map(asdict, log.events))}
    FILE.write_text(json.dumps(written))
    return written


def their_verdict(key=PUBLIC, **options):
    written = json.loads(FILE.read_text())
    log = EventLog.from_events([Event(**event) for event in written["log"]])
    return verify_authorized(ExecutionCertificate(**written["certificate"]), log, [key], **options)
