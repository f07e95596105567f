"""Recording an agent's run."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from blake3 import blake3

from sakshi.adapters.agent.approvals import check_answerable, withdraw
from sakshi.adapters.agent.call_context import cause, inside, lane
from sakshi.adapters.agent.intents import Intents
from sakshi.adapters.agent.live_gate import LiveGate
from sakshi.adapters.agent.model_recorder import LiveModelRecorder
from sakshi.adapters.agent.questions import Approve
from sakshi.adapters.agent.resuming import Job, leave_open
from sakshi.adapters.agent.run import ModelRecorder, Run
from sakshi.adapters.agent.values import to_json
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder, seal
from sakshi.adapters.log.sealing import close_agent_run
from sakshi.adapters.log.sources import in_store, read_intact
from sakshi.adapters.receipts.disclose import disclose
from sakshi.adapters.receipts.export import export
from sakshi.adapters.receipts.levels import LEVELS, Level, disclosing
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.system.program_hash import Name, Program, program_hash
from sakshi.pipeline.errors import StoreError, UsageError
from sakshi.pipeline.events.agent import AgentDrew, AgentStepped
from sakshi.pipeline.events.conversation import ConversationOpened
from sakshi.pipeline.events.model import ModelDeclared
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.views.approvals import Approval, Approvals

T = TypeVar("T")


def record(
    name: str,
    *,
    store: Name | None = None,
    program: Program | None = None,
    resume: str | None = None,
) -> "Recording":
    """Start recording an agent. Use it in a `with` block, which closes and seals the run.

    `store` is a folder, or ":memory:" to keep nothing. `program` is the agent's source, as files,
    folders or bytes: the run is bound to its hash, which `verify` can check.

    `resume` is your own key for the job, such as a thread or invoice id. With it, calls that wait
    for a person outlive the process: the run stays open while any does, and the next `record` with
    the same name, program and key takes it up again.
    """
    if resume is not None and not (isinstance(resume, str) and resume):
        raise UsageError(
            'resume takes your own key for the job, as in resume="invoice-17", so that the right '
            f"run is continued. It must be a string that is not empty, and not {resume!r:.80}."
        )
    bound = None if program is None else program_hash(program)
    key, opened = signing_key(), open_store(None if store is None else os.fspath(store))
    if resume is None or not opened.durable:
        return Recording(Recorder.open(opened, key, "agent", name, program=bound))
    job = Job(opened, key, str(name), bound, resume)
    return Recording(job.recorder(), resumable=True, job=job)


class Recording(Run):
    replaying = False

    def __init__(self, recorder: Recorder, resumable: bool = False, job: Job | None = None) -> None:
        super().__init__()
        self._resumable, self._left_open, self._job = resumable, False, job
        opened = recorder.run.broker.conversations.items()
        self._conversations = {(each.client, each.name): at for at, each in opened}
        self.recorder, self.id = recorder, recorder.lifecycle.id.hex()
        self.durable = recorder.store.durable
        self.waited = set(recorder.run.broker.waiting)  # the calls that a caller has waited for
        self.cleartext: set[int] = set()  # the events that `export` discloses unasked
        self._process, self._sealed, self._closing = os.getpid(), False, threading.Lock()
        # A run holds only so many policies and models, so equal ones are recorded once.
        self._intents: dict[object, Intents] = {}
        self._models: dict[ModelDeclared, int] = {}

    @property
    def public_key(self) -> str:
        """The key that signs this run, for a verifier to trust."""
        return bytes(self.recorder.key.verify_key).hex()

    def gate(
        self,
        policy: LoadedPolicy,
        *,
        cleartext: bool = False,
        conversation: str | None = None,
        approve: Approve | None = None,
        earlier: frozenset[str] = frozenset(),
    ) -> LiveGate:
        self.check_open()
        check_answerable(policy, self.recorder, has_prompt=approve is not None)
        with self.recorder.lock:
            if (key := (policy.event, policy.shared)) not in self._intents:
                self._intents[key] = Intents(self.recorder, policy, self.tool_names, mask=self.mask)
        opened = None if conversation is None else self.conversation("", conversation)
        self.save()
        return LiveGate(self, self._intents[key], cleartext, opened, approve, earlier)

    @property
    def approvals(self) -> tuple[Approval, ...]:
        self.recorder.commit()
        approvals, source = Approvals(), in_store(self.recorder.store, self.recorder.lifecycle.id)
        read_intact(source, self.id, approvals.watch)
        self._release()
        return tuple(approvals.found)

    def conversation(self, client: str, name: str) -> int:
        """The event that opened this conversation, which is appended if need be."""
        key = client, self.mask.data(opaque(name))
        if key[1] != opaque(name):  # two names must not become one by masking
            key = client, blake3(opaque(name)).hexdigest().encode()
        with self.recorder.lock:
            if key not in self._conversations:
                self._conversations[key] = self.recorder.append(ConversationOpened(*key))
            return self._conversations[key]

    def model_recorder(self, declared: ModelDeclared) -> ModelRecorder:
        self.check_open()
        with self.recorder.lock:
            if declared not in self._models:
                self._models[declared] = self.recorder.append(declared)
        return LiveModelRecorder(self, self._models[declared], exact=declared.exact is not None)

    def entropy(self, source: str, draw: Callable[[], T]) -> T:
        self.check_open()
        with inside(self, 0):  # a draw has no event yet, so what it does is put down to the opening
            value = draw()
        self._note(AgentDrew(cause(self), lane(), opaque(str(source)), to_json(value)))
        return value

    def step(self, name: str, state: Any = None) -> None:
        self.check_open()
        self._note(AgentStepped(cause(self), lane(), opaque(str(name)), to_json(state)))

    def _note(self, event: AgentDrew | AgentStepped) -> None:
        self.recorder.append(self.mask.content(event))
        self.save()

    def close(self) -> None:
        if self._process != os.getpid():
            return
        with self._closing:
            if self._left_open or (self._resumable and leave_open(self.recorder)):
                self._left_open = True
            elif not self._sealed:  # after a failure, closing again takes up where it left off
                waited = self.recorder.run.broker.waiting
                close_agent_run(self.recorder)
                if waited:
                    withdraw(self.recorder)
                self._sealed = True
                self._release()
            if self._job:
                self._job.release()

    def seal(self) -> None:
        """Sign the run as it stands, and note that in the store's ledger."""
        run = self.recorder.run
        self.recorder.commit()
        seal(self.recorder.store, self.recorder.key, run)

    def export(self, path: Name, *, disclose: Level | Iterable[int] = ()) -> None:
        """Write a receipt with no content, or with an "outline", "all" or the listed events'."""
        run, level = self.recorder.run, next((n for n in LEVELS if n == disclose), None)
        asked: list[Any] = list(disclose) if isinstance(disclose, Iterable) else [None]
        asked = [] if level else asked
        if not all(type(event) is int and 0 <= event < run.chain.size for event in asked):
            raise UsageError(
                'disclose takes "outline", "all", or a list of events from 0 to '
                f"{run.chain.size - 1}."
            )
        shown = disclosing(level or "none", {*asked, *self.cleartext})
        self.recorder.commit()
        export(self.recorder.store, run, Path(path), shown, key=self.recorder.key)
        self._release()

    def disclose(self, event: int, path: Name) -> None:
        """Write a small file that proves this one event, with its content, and shows no other."""
        self.recorder.commit()
        disclose(self.recorder.store, self.recorder.lifecycle.id, event, Path(path))
        self._release()

    def _release(self) -> None:
        """A finished run holds no file open, however long the agent keeps it."""
        if self._sealed:
            self.recorder.store.close()

    def check_open(self) -> None:
        if self.recorder.run.closed or self._left_open:
            raise UsageError("The run has closed, so nothing more can be done in it.")
        if self._process != os.getpid():
            raise UsageError("A run cannot be shared with a forked process. Record one in each.")

    def sync(self) -> None:
        """Put all that was appended on the disk. If this raises, the effect must not happen."""
        if self.durable:
            self.recorder.commit(sync=True)

    async def sync_off_the_loop(self) -> None:
        if self.durable:
            import asyncio

            await asyncio.to_thread(self.sync)

    def save(self) -> None:
        """Commit without waiting for the disk. The effect has happened, so this never raises.

        What could not be stored stays pending, and the next intent or the close will report it.
        """
        if self.durable:
            with suppress(StoreError):
                self.recorder.commit()
