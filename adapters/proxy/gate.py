"""Deciding and recording the requests of every connection, in the proxy's one run."""

import asyncio
import json
import time
from typing import Any, NamedTuple

from blake3 import blake3

from sakshi.adapters.agent.intents import Intents
from sakshi.adapters.agent.policy import RESOURCE, TOOL_NAME, Policy
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.proxy.draft import Draft
from sakshi.adapters.proxy.messages import (
    INVALID_PARAMS,
    Json,
    Members,
    Refused,
    dump,
    members,
    part,
    value_of,
)
from sakshi.adapters.proxy.methods import Ask, check_spelling
from sakshi.adapters.proxy.secrets import Secrets
from sakshi.pipeline.events.tool import Ending, Veto
from sakshi.pipeline.stages.broker.limits import Limit

_SAVE_WITHIN_S = 0.001
_MAX_KNOWN = 10_000
_MAX_PAUSED = 1024
_MAX_PAUSE_S = 3600


class _Paused(NamedTuple):
    """A call whose server has asked for input. It goes on in a later request, as the same call."""

    sequel: bytes
    since: float


class Gate:
    def __init__(
        self, run: Recording, policy: Policy, keep: int, secrets: Secrets, draft: Draft | None
    ) -> None:
        self._run, self._keep, self._secrets, self._draft = run, keep, secrets, draft
        self._known = {RESOURCE}
        self._intents = Intents(run.recorder, policy, self._known)
        self._paused: dict[int, _Paused] = {}
        self._unstored = False
        self._saving: asyncio.TimerHandle | None = None
        self.enforced = policy.event.enforced
        run.recorder.commit()

    def permits(self, name: str, arguments: bytes | None) -> bool:
        """Whether it is to be shown. Watching hides nothing."""
        return not self.enforced or self._intents.permits(name, arguments)

    def offered(self, name: str) -> None:
        """A name that the server lists is not the model's invention, so it is recorded in clear."""
        if len(self._known) < _MAX_KNOWN and TOOL_NAME.fullmatch(name):
            self._known.add(name)

    def admit(self, ask: Ask, params: Json, veto: Veto | None) -> int:
        """Append the intent and return its position, or raise. `sync` before forwarding."""
        if self._unstored:  # intents would otherwise pile up in memory while the disk is full
            self.sync()
        if self.enforced and (limits := self._intents.policy.limits.get(ask.name)):
            check_spelling(ask.arguments, Limit(fields=limits))
        state, stray = params.get("requestState"), False
        if state is not None or "inputResponses" in params:
            sequel = _sequel(ask, state)
            call = next((c for c, paused in self._paused.items() if paused.sequel == sequel), None)
            if call is not None and not veto:
                del self._paused[call]
                return call
            stray = call is None and state is not None
        call, denial = self._intents.request(
            ask.name, dump(ask.arguments), "unknown" if stray else veto
        )
        if denial:
            self._run.save()
            if stray and denial.reason == "vetoed":
                raise Refused(INVALID_PARAMS, "This continues no call with these arguments.")
            raise denial
        if self._draft and veto != "unknown":
            self._draft.add(ask)
        return call

    def sync(self) -> None:
        self._unstored = True
        self._run.sync()
        self._unstored = False
        if self._saving:
            self._saving.cancel()
            self._saving = None

    def answered(self, call: int, ask: Ask, reply: Members) -> None:
        if "result" not in reply:
            error = part(value_of(reply, "error"))
            described = {"type": "mcp.Error", "text": str(error.get("message")), "args": [error]}
            return self.end(call, "raised", dump(described))
        result = members(reply["result"])
        if value_of(result, "resultType") != "input_required":
            return self.end(call, "returned", bytes(reply["result"]))
        self._paused[call] = _Paused(
            _sequel(ask, value_of(result, "requestState")), time.monotonic()
        )
        return self.expire()

    def end(self, call: int, ending: Ending, result: bytes | None = None) -> None:
        """The reply need not wait for the store. Endings close together share a commit."""
        secret = result and len(result) <= self._keep and self._secrets.quoted_in(result)
        self._intents.finish(call, ending, result, 0 if secret else self._keep)
        if self._saving is None:
            self._saving = asyncio.get_running_loop().call_later(_SAVE_WITHIN_S, self._save)

    def _save(self) -> None:
        self._saving = None
        self._run.save()

    def expire(self) -> None:
        """Give up, oldest first, on calls that their clients have not continued."""
        while self._paused:
            call, paused = next(iter(self._paused.items()))
            if len(self._paused) <= _MAX_PAUSED and time.monotonic() < paused.since + _MAX_PAUSE_S:
                return
            del self._paused[call]
            self.end(call, "cancelled")


def _sequel(ask: Ask, state: Any) -> bytes:
    return blake3(json.dumps([ask.name, ask.arguments, state], sort_keys=True).encode()).digest()
