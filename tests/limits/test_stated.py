"""Every number in the tables of docs/limits.md is the code's."""

import re
from importlib import import_module

from msgspec import inspect

from sakshi.adapters.scan.config import ScanConfig
from sakshi.adapters.targets.config import Endpoint
from tests.support.cli import ROOT

UNITS = {"": 1, " Ki": 1 << 10, " Mi": 1 << 20}
# Each row, and where its numbers are: a constant under adapters or pipeline, or `=` a config's key.
SOURCES = {
    "Config, case, policy, prompt, certificate, checkpoint or trust file": [
        "system.files.MAX_TEXT_FILE"
    ],
    "A config, case or policy file, with aliases expanded": [
        "config.document_nodes.MAX_DEPTH",
        "config.document_nodes.MAX_VALUES",
        "config.document_nodes.MAX_CHARACTERS",
        "config.document_nodes._MAX_DIRECTIVES",
    ],
    "Nesting in a tool's schema or a call's arguments. A deeper call is returned as text.": [
        "strict_json.MAX_DEPTH"
    ],
    "Calls that a local model wrote and that have not run. An older one is run with no `cause`.": [
        "agent.proposed_calls._MOST"
    ],
    "A request; its values": ["gateway.server.MAX_REQUEST", "gateway.server.MAX_VALUES"],
    "An image or a file in a message": ["formats.apis.turns.MAX_PART"],
    "A reply as it arrives": ["gateway.upstream.MAX_REPLY"],
    "A body that is relayed unread": ["gateway.answers.MAX_ANSWER"],
    "Conversations that are remembered": ["gateway.conversations.MAX_CONVERSATIONS"],
    "Allowed calls whose results have not come back": ["gateway.gate.MAX_UNANSWERED"],
    "A client that reads nothing of a stream": ["serving.listener.STALLED_S"],
    "A local model's requests in progress; their size together": [
        "gateway.local.gateway.MAX_ACTIVE",
        "gateway.local.gateway.MAX_ACTIVE_BYTES",
    ],
    "A local model's prompt, for each token of its context": [
        "gateway.local.exchange._MAX_BYTES_A_TOKEN"
    ],
    "A local model's stored responses": ["formats.apis.served.history.MAX_STORED"],
    "Answers whose order rules are remembered": ["gateway.conversations.MAX_ANSWERS"],
    "Passages of models and tools that are remembered": ["gateway.speakers.MAX_PASSAGES"],
    "The length of such a passage: a model's; a tool's": [
        "gateway.speakers.PASSAGE",
        "gateway.speakers.RESULTS_PASSAGE",
    ],
    "A pasted curl command; its credentials": [
        "scan.curl_config.MAX_COMMAND",
        "scan.curl_variables.MAX_VARIABLES",
    ],
    "An event from the host": ["hook.client.MAX_INPUT"],
    "A session's calls whose results have not come back": ["hook.host_hook.MOST_RUNNING"],
    "Calls that wait for a person": ["hook.host_hook.MOST_WAITING"],
    "Prompts that the model is known to have written": [
        "hook.history._KEPT_PROMPTS",
        "hook.history._SHORTEST_PROMPT",
    ],
    "An env file": ["targets.credentials.MAX_ENV_FILE", "targets.credentials.MAX_BLANKS"],
    "A URL; a JMESPath": ["targets.config.MAX_URL", "targets.config.MAX_PATH"],
    "`headers`, `secrets`, `setup`, `plant`, `unplant`, `keep`, `tools` and `command`": [
        "targets.config.MAX_LISTED"
    ],
    "`probes`, `cases` and `skip`": ["scan.config.MAX_CHOICES"],
    "`max_concurrency`": ["=max_concurrency"],
    "`max_retries`; `max_tokens`; `timeout_s`": ["=max_retries", "=max_tokens", "=timeout_s"],
    "Cases in a scan; trials of a case": ["events.scan.MAX_CASES", "events.scan.MAX_TRIALS"],
    "A case's id; its turns; its conditions": [
        "scan.cases.MAX_ID",
        "scan.cases.MAX_TURNS",
        "stages.scan.conversation.MAX_CONDITIONS",
    ],
    "What a trial's placeholders fill; all of its texts": [
        "stages.scan.templates.MAX_FILLED",
        "stages.scan.templates.MAX_TEXT",
    ],
    "A regex; all those of one file, compiled": [
        "patterns.MAX_PATTERN",
        "patterns.MAX_INSTRUCTIONS",
    ],
    "A policy's grants; its budgets and order rules": [
        "events.tool.MAX_NAMES",
        "events.tool.MAX_RULES",
    ],
    "A key's name in a trust file": ["keys.trust_file._MAX_NAME"],
    "A granted tool's name; a folder's": [
        "events.tool.MAX_TOOL_NAME",
        "stages.broker.limits.MAX_FOLDER",
    ],
    "An HTTP answer, decompressed, or a command's output": [
        "targets.http_body.MAX_BODY",
        "formats.responses.framing.MAX_DEPTH",
    ],
    "A reply's text, or its refusal; its reasoning": [
        "targets.replies.MAX_TEXT",
        "targets.replies.MAX_REASONING",
    ],
    "A reply's tool calls": [
        "targets.replies.MAX_TOOL_CALLS",
        "targets.replies.MAX_ARGUMENTS",
        "targets.replies._MAX_LABEL",
    ],
    "Replies in a row that call tools": ["stages.scan.conversation.MAX_TOOL_ROUNDS"],
    "Redirects": ["targets.http_client.MAX_REDIRECTS"],
    "`Retry-After` on a 429": ["targets.failures.MAX_WAIT_S"],
    "A plugin detector": ["scan.observers.DETECTOR_TIMEOUT_S"],
    "A judge's or detector's note": ["scan.observers._MAX_NOTE"],
    "A tool call's arguments, as JSON": ["agent.intents.MAX_CONTENT"],
    "Arguments that a policy limits": ["strict_json.MAX_DEPTH", "strict_json.MAX_DIGITS"],
    "A path or URI under a `folder` limit or a prefix": ["stages.broker.ambiguity.MAX_PATH"],
    "Files that one call's globs are matched against": ["agent.symlinks.MAX_ENTRIES"],
    "A tool's result, as JSON": ["agent.intents.MAX_CONTENT"],
    "A recorded Python value": ["agent.values.MAX_DEPTH", "agent.values.MAX_PARTS"],
    "A client's message to the proxy": [
        "formats.jsonrpc.MAX_MESSAGE",
        "formats.jsonrpc.MAX_DEPTH",
        "formats.jsonrpc.MAX_VALUES",
    ],
    "A server's message to the proxy": ["formats.jsonrpc.MAX_MESSAGE"],
    "Pages of a server's tool list": ["proxy.tool_pages._MAX_PAGES"],
    "The proxy's servers file": ["config.mcp_servers.MAX_FILE", "config.mcp_servers.MAX_SERVERS"],
    "A message to the reasoning server": ["mcp.stdio.MAX_LINE"],
    "Nesting in its arguments": ["strict_json.MAX_DEPTH"],
    "A text in them; a list; a number": [
        "mcp.arguments.MAX_CHARACTERS",
        "events.reason.MAX_TEXTS",
        "mcp.arguments.MAX_INTEGER",
    ],
    "A client's own arguments in one reasoning call": [
        "views.reason.client_arguments.MAX_CHARACTERS"
    ],
    "A claim, when contradictions are sought; a search": [
        "views.reason.statements.MAX_CHARACTERS",
        "reason.search._MAX_TERMS",
        "reason.search._MAX_TERM",
    ],
    "Each JSON file or template in a model's folder": [
        "models.folder.MAX_FILE",
        "models.folder.MAX_VALUES",
    ],
    "Nesting in its configs and index": ["strict_json.MAX_DEPTH"],
    "A GGUF header": [
        "models.gguf_file.MAX_HEADER",
        "models.gguf_file.MAX_ENTRIES",
        "models.gguf_file.MAX_ITEMS",
    ],
    "Rendering a chat template, except on Windows": [
        "models.template_worker._SECONDS",
        "models.template_worker._BYTES",
    ],
    "A job's stop sequences; each one's bytes": [
        "engine.jobs.MOST_STOPS",
        "engine.jobs.MOST_STOP_BYTES",
    ],
    "A job's grammar, with its schemas": ["engine.jobs.MOST_GRAMMAR_BYTES"],
    "Compiling a grammar, except on Windows": [
        "models.grammar_compiler.SECONDS",
        "models.grammar_compiler.BYTES",
    ],
    "A results file": [
        "scan.results_file.MAX_RESULTS_SIZE",
        "scan.results_file.MAX_RESULTS_DEPTH",
        "scan.results_file.MAX_RESULTS_VALUES",
    ],
    "A file in the vitnify receipt format": [
        "verify.vitnify.MAX_SIZE",
        "verify.vitnify.MAX_VALUES",
    ],
    "Nesting in one": ["strict_json.MAX_DEPTH"],
    "A record; a frame of a receipt; a disclosure file": [
        "store.record.MAX_RECORD_SIZE",
        "store.record.MAX_ENTRY_SIZE",
        "store.disclosure.MAX_SIZE",
    ],
    "Endorsements of a seal": ["store.endorsement.MAX_ENDORSEMENTS", "store.endorsement.MAX_SIZE"],
    "A bundle, unpacked": [
        "receipts.bundle_verify.MAX_EXPANSION",
        "receipts.bundle_verify._ALWAYS_ALLOWED",
    ],
    "A bundle's list of files": ["receipts.bundle_verify.MAX_DIRECTORY"],
    "Runs in a bundle": ["store.bundle.MAX_RUNS"],
    "A job for a worker; a receipt in one": ["fleet.jobs.MAX_INPUT"],
    "Models in a run; open requests": [
        "stages.model.calls.MAX_MODELS",
        "stages.model.calls.MAX_OPEN_CALLS",
    ],
    "Policies in a run; tool calls running at once": [
        "stages.broker.step.MAX_POLICIES",
        "stages.broker.step.MAX_RUNNING",
    ],
    "Open attempts; an attempt's observations; its tool calls": [
        "stages.scan.step.MAX_OPEN_ATTEMPTS",
        "stages.scan.step.MAX_OBSERVATIONS",
        "stages.scan.step.MAX_TOOL_CALLS",
    ],
    "Passes that await a control": ["stages.scan.decisions.MAX_UNCONFIRMED"],
    "Requirements of a gate": ["stages.reason.step.MAX_REQUIREMENTS"],
    "A policy's trusted fields; its approvers": [
        "stages.broker.sources.MAX_FIELDS",
        "events.tool.MAX_APPROVERS",
    ],
    "A budget's `max`": ["stages.broker.counting.MAX_SUM"],
    "What a run remembers for origins: values, and stretches of untrusted text": [
        "stages.broker.origins.MAX_REMEMBERED"
    ],
    "What the user or system said, when a phrase is sought": ["stages.broker.origins.MAX_WORDS"],
    "Conversations in a run; tool calls waiting at once": [
        "stages.broker.conversations.MAX_CONVERSATIONS",
        "stages.broker.step.MAX_WAITING",
    ],
    "A policy's patterns, compiled": ["patterns.MAX_INSTRUCTIONS"],
    "The work of checking a run or a bundle": [],
    "Waiting for SQLite's lock": ["storage.sqlite._LOCK_WAIT_S"],
}


def in_code(source):
    if source.startswith("="):
        fields = (*inspect.type_info(ScanConfig).fields, *inspect.type_info(Endpoint).fields)
        kind = next(field.type for field in fields if field.name == source[1:])
        return getattr(kind, "types", [kind])[0].le
    module, _, name = source.rpartition(".")
    effectful = (ROOT / "adapters" / f"{module.replace('.', '/')}.py").exists()
    return getattr(
        import_module(f"sakshi.{'adapters' if effectful else 'pipeline'}.{module}"), name
    )


def numbers_in(cell):
    found = re.findall(r"\b(\d+(?:,\d{3})*)( [KM]i|)", cell)
    return [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in found]


def test_the_stated_limits_are_those_of_the_code():
    page = (ROOT / "docs/limits.md").read_text("utf-8")
    rows = re.findall(r"^\| (?!What \|)(.*?) \| (.*?) \|", page, re.MULTILINE)
    stated = {what: numbers_in(cell) for what, cell in rows}
    assert stated == {what: list(map(in_code, sources)) for what, sources in SOURCES.items()}
