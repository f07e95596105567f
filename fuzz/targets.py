"""What is fuzzed. A target raises only if its input shows a fault.

It runs in a scratch folder with a home of its own, and opens no connection.
"""

from collections.abc import Callable
from typing import NamedTuple

from fuzz import audits, evidence, hooks, model_apis, models, peers, written
from fuzz.mutation import JSON, MSGPACK, YAML, Form


class Target(NamedTuple):
    run: Callable[[bytes], object]  # it returns something true if the input was accepted
    seeds: Callable[[], list[bytes]]
    form: Form | None = None


TARGETS = {
    "receipt": Target(evidence.receipt, evidence.receipts),
    "fold": Target(evidence.fold, evidence.unchained_runs, MSGPACK),
    "bundle": Target(audits.bundle, audits.bundles),
    "ledger": Target(audits.ledger, audits.ledgers, MSGPACK),
    "checkpoint": Target(audits.checkpoint, audits.checkpoints, MSGPACK),
    "challenge": Target(audits.challenge, audits.challenges, MSGPACK),
    "saved-audit": Target(audits.saved_audit, audits.saved_audits, MSGPACK),
    "endorsed": Target(audits.endorsed, audits.endorsements, MSGPACK),
    "vitnify": Target(evidence.vitnify, evidence.vitnify_receipts, JSON),
    "results": Target(evidence.results, evidence.results_files, JSON),
    "config": Target(written.config, written.configs, YAML),
    "cases": Target(written.cases, written.case_files, YAML),
    "policy": Target(written.policy, written.policies, YAML),
    "env": Target(written.env, written.env_files),
    "trust": Target(written.trust, written.trust_files),
    "reply": Target(peers.reply, peers.replies, JSON),
    "request": Target(model_apis.request, model_apis.requests, JSON),
    "stream": Target(model_apis.stream, model_apis.streams, JSON),
    "rpc": Target(peers.rpc, peers.rpc_messages, JSON),
    "hook": Target(hooks.session, hooks.sessions, JSON),
    "arguments": Target(peers.arguments, peers.tool_arguments, JSON),
    "value": Target(peers.value, peers.recorded_values, JSON),
    "reasoning": Target(peers.reasoning, peers.sessions, JSON),
    "gguf": Target(models.gguf, models.gguf_headers),
    "safetensors": Target(models.safetensors, models.safetensors_headers, JSON),
    "folder": Target(models.folder, models.folder_files, JSON),
}
