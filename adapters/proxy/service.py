"""A proxy's lifecycle: one run, sealed now and then, and closed however the proxy is stopped."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

from sakshi.adapters.agent.approvals import POLL_S
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.log.erasure.feed import ErasureFeed
from sakshi.adapters.proxy.absent_tools import AbsentTools
from sakshi.adapters.proxy.catalogues import Catalogues
from sakshi.adapters.proxy.gate import ProxyGate
from sakshi.adapters.proxy.identity import identity
from sakshi.adapters.proxy.methods import changed_lists
from sakshi.adapters.proxy.pins import Pins
from sakshi.adapters.proxy.policy_file import ACCEPT_SIGNAL, PolicyFile, new_counts
from sakshi.adapters.proxy.relay import Relay, RelayFor
from sakshi.adapters.proxy.transports import Client, Connect
from sakshi.adapters.proxy.upstream import Upstreams
from sakshi.adapters.serving.keeping import PeriodicSeal
from sakshi.adapters.serving.notes import note_if_read, note_once
from sakshi.adapters.serving.orphans import path_for, served_run
from sakshi.adapters.serving.policy_draft import PolicyDraft, default_draft
from sakshi.adapters.serving.signals import Stop, on_stop_signal
from sakshi.adapters.system.credentials import environment_secrets
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import SakshiError
from sakshi.pipeline.text.phrases import counted

Serve = Callable[[RelayFor, Connect, asyncio.Event], Awaitable[int]]
_TICK_S = 1.0


@dataclass(frozen=True)
class RecordingOptions:
    """What is kept of a run, and where."""

    result_bytes: int
    seal_every_s: float
    receipt: Path | None
    draft: Path | None


def run_proxy(
    policy: PolicyFile, upstream: Upstreams, serve: Serve, keeping: RecordingOptions, address: str
) -> int:
    """Serve until stopped, and return the exit code. `address` is where clients reach it."""
    # An approval must not pass to another server, though its command may read the same, nor to
    # a proxy that other clients use.
    place = [address, str(Path.cwd()), policy.path and str(policy.path.absolute())]
    setup = identity([upstream.identity, *place, policy.first.event.enforced])
    with served_run(f"proxy: {upstream.label}", setup) as run:
        return asyncio.run(_Service(run, policy, upstream, keeping).serve(serve))


class _Service:
    def __init__(
        self, run: Recording, policy: PolicyFile, upstream: Upstreams, keeping: RecordingOptions
    ) -> None:
        self._run, self._connect, self._every_s = run, upstream.connect, keeping.seal_every_s
        self._receipt = keeping.receipt and path_for(keeping.receipt, run)
        drafted = path_for(keeping.draft or default_draft(), run)
        servers, own = upstream.servers, environment_secrets(os.environ)
        mask = Masker({*own, *(s for each in servers.values() for s in each.secrets)}, shapes=True)
        self._draft = None if policy.first.event.enforced else PolicyDraft(drafted, mask, "proxy")
        self._policy_file = policy
        self._gate = ProxyGate(run, policy, keeping.result_bytes, mask, self._draft)
        store, key = run.recorder.store, run.recorder.key
        self._pins: dict[str, Pins] = {}
        for name, server in servers.items():
            server.keep_masking(mask)
            known = server.keep_masking(Masker([*own, *server.secrets]))
            pins = self._pins[name] = Pins(store, key, server.identity, server.label, known)
            pins.inherit(Pins(store, key, server.earlier_identity, server.label))
        self._absent = AbsentTools(self._gate, self._pins)
        self._erasure_feed = ErasureFeed(run.recorder.store)
        self._feed_position = self._erasure_feed.feed_position()
        self._relays = WeakSet[Relay]()
        self._stop = Stop()

    async def serve(self, serve: Serve) -> int:
        on_stop_signal(self._stop.on_signal)
        if ACCEPT_SIGNAL:
            asyncio.get_running_loop().add_signal_handler(ACCEPT_SIGNAL, self._policy_file.accept)
        note(f"sakshi: run {self._run.id}")
        if waiting := len(self._gate.waiting.calls):
            note(f"sakshi: continuing that run, with {counted(waiting, 'call')} still waiting.")
        if self._draft:
            note(f"sakshi: only watching, so nothing is refused. The draft is {self._draft.path}")
        self._absent.report()
        if self._receipt or self._draft:  # a file that cannot be written stops start-up
            self._seal()
        tending = asyncio.gather(self._keep_ticking(), self._poll_approvals())
        try:
            code = await serve(self._relay_for, self._connect, self._stop)
        finally:
            self._stop.set()
            await tending
            self._run.close()
            self._policy_file.close()
            self._gate.sum_up()
            if left_open := not self._run.recorder.run.closed:
                calls = counted(len(self._gate.waiting.calls), "call")
                note_if_read(f"sakshi: the run stays open for a restart, with {calls} waiting.")
            if self._receipt or self._draft or left_open:
                self._seal()
        return self._stop.exit_code or code

    def _relay_for(self, client: Client, name: str) -> Relay:
        relay = Relay(self._gate, Catalogues(self._pins, self._absent), client, name)
        self._relays.add(relay)
        return relay

    async def _stops_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), seconds)
        return self._stop.is_set()

    async def _poll_approvals(self) -> None:
        while not await self._stops_within(POLL_S if self._gate.policy.asks else _TICK_S):
            try:
                await self._gate.waiting.poll()
            except SakshiError as error:
                note_once(f"sakshi: {error}")

    def _take_up_edit(self) -> None:
        file, old = self._policy_file, self._gate.policy
        try:
            if (new := file.edited()) is None or new == old:
                return
            self._gate.change_policy(new)
        except SakshiError as error:
            note_if_read(f"sakshi: the old policy stays in force. {error}")
            return
        note_if_read(f"sakshi: took up the edited policy {file.path}")
        self._absent.report()
        for count in new_counts(old, new):
            note_if_read(f"sakshi: {count} starts again, without the calls made before this edit.")
        for kind in changed_lists(old, new):
            for relay in list(self._relays):
                relay.list_changed(kind)

    async def _keep_ticking(self) -> None:
        seal = PeriodicSeal(self._run, self._seal, self._every_s)
        while not await self._stops_within(min(_TICK_S, self._every_s)):
            self._take_up_edit()
            self._gate.expire()
            for relay in list(self._relays):
                relay.tick()
            await seal.if_due()

    def _seal(self) -> None:
        if self._receipt:
            self._run.export(self._receipt)
        else:
            self._run.seal()
        if self._draft:
            seen, self._feed_position = self._feed_position, self._erasure_feed.feed_position()
            erased = self._erasure_feed.runs(seen, self._feed_position)
            if erased is None or self._run.recorder.lifecycle.id in erased:
                self._draft.forget_content()
            self._draft.write()
