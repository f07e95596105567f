"""Recording the gateway's model calls (specs/events.md, "A gateway's run")."""

import json
from collections.abc import Sequence
from contextlib import suppress

from blake3 import blake3
from msgspec.structs import replace

from sakshi.adapters.agent.model_options import masked
from sakshi.adapters.agent.models import NO_SAMPLING, declared
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.gateway.answers import MAX_ANSWER, RawAnswer
from sakshi.adapters.serving.keeping import DelayedSave
from sakshi.pipeline.content import Computation, Message, Repeats, Request, message, text_reply
from sakshi.pipeline.events.model import (
    Fault,
    ModelContinued,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
)
from sakshi.pipeline.formats.apis.repeats import new_places, options_json
from sakshi.pipeline.formats.apis.request import PATH, ApiRequest
from sakshi.pipeline.formats.apis.served.base import INCIDENTAL
from sakshi.pipeline.formats.apis.splice import ApiReply
from sakshi.pipeline.formats.apis.values import dump, without
from sakshi.pipeline.stages.model.calls import MAX_MODELS
from sakshi.pipeline.strict_json import has_more_values

ADAPTER = "gateway"
METHOD = "$method"
RAW = b'{"$raw":'  # how a reply's `extra` begins if it holds an answer that was not read
_MAX_MASKED_VALUES = 1_000_000
_SAVE_WITHIN_S = 0.005


def without_keys(name: str, written: bytes) -> bytes:
    """A setting's JSON, with whatever has a credential's name masked."""
    with suppress(ValueError, RecursionError):
        if (kept := masked(value := json.loads(written), name)) != value:
            return dump(kept, sort=True)
    return written


def unread_request(method: str, path: str, body: bytes) -> tuple[list[Message], dict[str, bytes]]:
    """The messages and options that stand for a request to another path."""
    if body.startswith(b"--"):  # a form, whose boundary is random
        body = body.replace(body[:200].partition(b"\r\n")[0], b"--boundary")
    elif len(body) <= MAX_ANSWER and not has_more_values(body, _MAX_MASKED_VALUES):
        body = without_keys("", body)
    if len(body) > MAX_ANSWER:
        body = dump({"size": len(body), "blake3": blake3(body).hexdigest()})
    return [message("user", body)] * bool(body), {PATH: dump(path), METHOD: dump(method)}


def _new_in(request: ApiRequest, repeats: Repeats | None) -> tuple[list[Message], dict[str, bytes]]:
    new = [request.turns[at].message for at in new_places(len(request.turns), repeats)]
    return new, without(request.options, *repeats.options if repeats else ())


class ModelLog:
    def __init__(self, run: Recording, local: ModelDeclared | None = None) -> None:
        """Every request is to the `local` model, if there is one."""
        self._local = local
        self._run, self._recorder = run, run.recorder
        self._models: dict[tuple[str, str], int] = {}
        # No text waits for the store. A tool call does, and takes all before it to the disk.
        self.save_soon = DelayedSave(run, _SAVE_WITHIN_S).soon

    def requested(
        self, request: ApiRequest, host: str, repeats: Repeats | None, cause: int | None
    ) -> int:
        kept = self._kept(*_new_in(request, repeats))
        return self._request(self.model(request.model, host), kept, repeats, cause)

    def requested_locally(
        self, request: ApiRequest, seed: int, repeats: Repeats | None, cause: int | None
    ) -> int:
        """What the model reads is not masked, or its reply could not be recomputed."""
        messages, options = _new_in(request, repeats)
        for name in options.keys() & INCIDENTAL:
            options[name] = self._run.mask.data(without_keys(name, options[name]))
        kept = Request(tuple(messages), (), NO_SAMPLING, seed, options_json(options))
        return self._request(self.model(), kept, repeats, cause)

    def requested_unread(self, method: str, path: str, body: bytes, host: str) -> int:
        kept = self._kept(*unread_request(method, path, body))
        return self._request(self.model(path.partition("?")[0], host), kept, None, None)

    def replied(self, call: int, reply: ApiReply, computation: Computation | None = None) -> None:
        finish, said, usage, _ = reply.read
        kept = said if computation else self._run.mask.content(said)
        self._append(ModelReplied(call, finish, kept, computation, usage))

    def replied_unread(self, call: int, answer: RawAnswer) -> None:
        said = replace(text_reply(b""), extra=b"%b%b}" % (RAW, self._stored(answer)))
        self._append(ModelReplied(call, "stop", said))

    def failed(self, call: int, fault: Fault, answer: RawAnswer) -> None:
        if call in self._recorder.run.calls.open:
            self._append(ModelFailed(call, fault, self._stored(answer)))

    def _stored(self, answer: RawAnswer) -> bytes:
        return answer._replace(body=self._run.mask.data(answer.body)).stored()

    def _kept(self, messages: Sequence[Message], options: dict[str, bytes]) -> Request:
        kept = {name: without_keys(name, value) for name, value in options.items()}
        whole = Request(tuple(messages), (), NO_SAMPLING, 0, options_json(kept))
        return self._run.mask.content(whole)

    def model(self, name: str = "", host: str = "") -> int:
        """A run holds only so many models. The name is among each request's options too."""
        key = ("", "") if self._local else (name[:200], host)
        if key not in self._models and len(self._models) >= MAX_MODELS - 2:
            key = "", host
        if key not in self._models:
            event = self._local or declared(ADAPTER, self._run.mask(key[0]), host)
            self._models[key] = self._append(event)
        return self._models[key]

    def _request(
        self, model: int, kept: Request, repeats: Repeats | None, cause: int | None
    ) -> int:
        if repeats is None:
            return self._append(ModelRequested(model, cause, 0, kept))
        return self._append(ModelContinued(model, cause, 0, kept, repeats))

    def _append(self, event: ModelDeclared | ModelRequested | ModelReplied | ModelFailed) -> int:
        self.save_soon()
        return self._recorder.append(event)
