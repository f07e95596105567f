"""A gateway's lifecycle: serving for as long as its command runs, or until it is stopped."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from yarl import URL

from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.gateway.live import LiveGateway
from sakshi.adapters.gateway.replay import ReplayGateway
from sakshi.adapters.gateway.server import MAX_REQUEST, Gateway, handle
from sakshi.adapters.gateway.upstream import ANTHROPIC_VARIABLE, OPENAI_VARIABLES
from sakshi.adapters.serving.children import inherited_environment
from sakshi.adapters.serving.keeping import PeriodicSeal
from sakshi.adapters.serving.listener import Listener
from sakshi.adapters.serving.notes import note_if_read
from sakshi.adapters.serving.orphans import path_for, served_run
from sakshi.adapters.serving.policy_draft import PolicyDraft
from sakshi.adapters.serving.signals import Stop, on_stop_signal
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.phrases import counted

_SEAL_EVERY_S = 300
_GRACE_S = 5  # for a command to end by itself, once its replay has
# OpenAI's Agents SDK would send its traces, with every prompt, to OpenAI whatever the base URL.
NO_TRACES = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
# For an agent that reaches no provider. Its client will not start without a key.
OFFLINE = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "sakshi-needs-no-key") | NO_TRACES


def _label(command: Sequence[str]) -> str:
    """Such as `python app.py`. Any other argument might be a prompt or a secret."""
    script = [word for word in command[1:2] if os.path.isfile(word)]  # noqa: PTH113
    return " ".join(Path(word).name for word in (command[0], *script))


def record(
    listener: Listener,
    command: Sequence[str],
    policy: LoadedPolicy,
    gateway_for: Callable[[Recording, LoadedPolicy], LiveGateway],
    receipt: Path | None,
    draft: Path | None,
    defaults: Mapping[str, str],
) -> int:
    """Gives the exit code. With `draft`, a policy is drafted there. `{run}` in a path is filled.

    The command gets each variable of `defaults` that is not set.
    """
    label = _label(command) if command else f"port {listener.port}"
    with served_run(f"gateway: {label}") as run:
        run.mask = run.mask.including(listener.tokens)
        gateway = gateway_for(run, policy)
        note(f"sakshi: run {run.id}")
        path = receipt and path_for(receipt, run)
        drafted = draft and PolicyDraft(path_for(draft, run), run.mask, "gateway")
        seal = partial(run.export, path) if path else run.seal
        if path:  # a file that cannot be written stops start-up
            seal()
        if drafted:
            drafted.write()

        async def serve() -> int:
            sealing = asyncio.create_task(_keep_sealed(PeriodicSeal(run, seal, _SEAL_EVERY_S)))
            try:
                return await _serve(listener, gateway, command, Stop(), defaults)
            finally:
                sealing.cancel()
                await gateway.close()

        try:
            code = asyncio.run(serve())
        finally:
            run.close()
            if path:
                seal()
        note_if_read(f"sakshi: {_summary(run, policy)}")
        if _replies(run) and (absent := gateway.gate.never_offered()):
            note_if_read(
                f"sakshi: order rules begin after {', '.join(map(repr, absent[:8]))}, which the "
                "agent never offered. If that is misspelt, those rules did nothing."
            )
        if drafted:
            drafted.add_run(run.id)
            drafted.write()
            note_if_read(f"sakshi: the draft policy is {drafted.path}")
        return code


def replay(listener: Listener, command: Sequence[str], gateway: ReplayGateway) -> int:
    """Raises if the replay diverges, or has to stop."""

    async def serve() -> int:
        gateway.on_end = (ended := Stop()).set
        return await _serve(listener, gateway, command, ended, OFFLINE)

    note(f"sakshi: replaying run {gateway.id}")
    code = asyncio.run(serve())
    note(f"sakshi: {gateway.conclusion()}")
    return code


async def _serve(
    listener: Listener,
    gateway: Gateway,
    command: Sequence[str],
    ended: Stop,
    defaults: Mapping[str, str],
) -> int:
    handler = partial(handle, listener, gateway)
    async with listener.serving("/{path:.*}", handler, MAX_REQUEST) as address:
        if command:
            return await _run(command, agent_environ(address, {**defaults, **os.environ}), ended)
        on_stop_signal(ended.on_signal)
        note(f"sakshi: listening on {address}")
        await ended.wait()
        return ended.exit_code


def agent_environ(address: URL, ours: Mapping[str, str]) -> dict[str, str]:
    """The environment in which a program's model clients call the gateway at `address`."""
    environ = inherited_environment(ours) | dict.fromkeys(OPENAI_VARIABLES, str(address / "v1"))
    environ[ANTHROPIC_VARIABLE] = str(address)
    if (direct := environ.get("no_proxy") or environ.get("NO_PROXY", "")) != "*":
        environ["no_proxy"] = environ["NO_PROXY"] = f"{direct},{address.host}".lstrip(",")
    return environ


async def _run(command: Sequence[str], environ: Mapping[str, str], ended: asyncio.Event) -> int:
    try:
        child = await asyncio.create_subprocess_exec(*command, env=environ)
    except OSError as error:
        raise UsageError(f"Cannot start {command[0]!r}: {error.strerror}.") from None

    def pass_on(number: int) -> None:
        if number != signal.SIGINT or not os.isatty(0):  # a terminal has sent it to the child too
            with suppress(ProcessLookupError):
                child.send_signal(number)

    async def stop_it() -> None:
        await ended.wait()
        for stop in (child.terminate, child.kill):
            await asyncio.sleep(_GRACE_S)
            stop()

    on_stop_signal(pass_on)
    stopping = asyncio.create_task(stop_it())
    code = await child.wait()
    stopping.cancel()
    return 128 - code if code < 0 else code


async def _keep_sealed(seal: PeriodicSeal) -> None:
    while True:
        await asyncio.sleep(1)
        await seal.if_due()


def _replies(run: Recording) -> int:
    return run.recorder.run.calls.hosted + run.recorder.run.calls.exact


def _summary(run: Recording, policy: LoadedPolicy) -> str:
    state = run.recorder.run
    if not state.calls.models:
        return (
            "no request came through, so nothing was recorded or gated. The agent must take its "
            f"model's URL from {OPENAI_VARIABLES[0]} or {ANTHROPIC_VARIABLE}."
        )
    tallies = state.broker.tallies
    counts = f"{counted(_replies(run), 'reply', 'replies')} and "
    counts += counted(state.broker.decisions, "tool call")
    if policy.event.enforced:
        return f"{counts}, {tallies.denied:,} denied."
    if policy.event.grants:
        return f"{counts}, {tallies.would_deny:,} would have been denied."
    return f"{counts}. Nothing was gated."
