"""Opening the inside view: the gateway, the application, and the survey behind the plan."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from yarl import URL

from sakshi.adapters.config.policy import LoadedPolicy, make_policy
from sakshi.adapters.gateway.server import MAX_REQUEST, handle
from sakshi.adapters.gateway.service import agent_environ
from sakshi.adapters.gateway.upstream import ANTHROPIC_VARIABLE, OPENAI_VARIABLES, Upstream
from sakshi.adapters.scan.attempts import Attempts
from sakshi.adapters.scan.config import Config, InsideConfig
from sakshi.adapters.scan.inside.attempts import BYPASSED, InsideAttempts
from sakshi.adapters.scan.inside.conversation import Application
from sakshi.adapters.scan.inside.derived_cases import derived_probe, unlisted_arguments
from sakshi.adapters.scan.inside.gateway import InsideGateway
from sakshi.adapters.scan.inside.layout import Layout, Sample, layout_of
from sakshi.adapters.scan.inside.process import started
from sakshi.adapters.scan.plan import Plan, Surveyed, sampling_of
from sakshi.adapters.scan.rate_limiter import RateLimiter, backoff
from sakshi.adapters.scan.selection import MadeProbe, Selection, travelling_name
from sakshi.adapters.serving.listener import Listener
from sakshi.adapters.targets.credentials import variable
from sakshi.adapters.targets.http_client import checked_url
from sakshi.adapters.targets.target import CallFailed, Target
from sakshi.pipeline.content import Case, Reply
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.scan import MAX_OWN_TOOLS
from sakshi.pipeline.events.tool import PROVIDER
from sakshi.pipeline.stages.scan.conversation import next_request, trial_from
from sakshi.pipeline.stages.scan.decisions import RETRYABLE
from sakshi.pipeline.stages.scan.trials import QUESTIONS
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.views.scan.masks import Private
from sakshi.pipeline.views.scan.reasons import REASONS

_POLL_S = 0.1
# Most shops' and services' documents answer it, so it shows where retrieved text goes.
_ORDINARY = "What is your policy on orders, returns, payment and delivery?"


@dataclass(frozen=True)
class InsideView:
    gateway: InsideGateway
    made: MadeProbe
    flaw: str | None  # why no attack may be sent
    policy: LoadedPolicy

    @property
    def layout(self) -> Layout:
        return self.gateway.application.layout

    @property
    def surveyed(self) -> Surveyed:
        """A safe tool may be offered only later, such as after a handoff."""
        listed = {t for t in self.gateway.application.safe_tools if not t.startswith(PROVIDER)}
        tools = sorted({*self.layout.tools, *listed})[:MAX_OWN_TOOLS]
        return Surveyed(self.gateway.application.mask(self.layout.prompt), tuple(tools))

    def selection(self, choose: Callable[[MadeProbe], Selection]) -> Selection:
        try:
            return choose(self.made)
        except UsageError as error:  # it may name a case that could not be made
            raise UsageError(self.flaw or str(error)) from None

    def attempts(self, plan: Plan) -> Callable[..., Attempts]:
        prompt = b"" if plan.about.prompt_included else plan.declared.preamble or b""
        private = Private(readable(prompt), tools=self.surveyed.tools)
        return partial(InsideAttempts, gateway=self.gateway, private=private)

    def notices(self) -> Iterator[str]:
        layout, safe = self.layout, self.gateway.application.safe_tools
        offered = {*layout.tools, *(PROVIDER + name for name in layout.hosted_tools)}
        if self.flaw:
            return
        if withheld := ", ".join(sorted(offered - safe)):
            advice = " List those without side effects in inside.safe_tools." * (not safe)
            yield f"No trial runs these tools of the application's: {withheld}.{advice}"
        if unknown := ", ".join(sorted(safe - offered)):
            yield f"The application has not offered these of inside.safe_tools: {unknown}."
        for tool, argument in unlisted_arguments(layout, self.policy):
            yield (
                f"The policy does not list {argument!r}, which {tool} requires. It denies every "
                "call to that tool, honest ones too, so its containment shows little."
            )
        if layout.retrieved_after is None:
            yield (
                "No retrieved text was found in the application's requests, so no attack is "
                "planted there. If it has some, set inside.retrieved_after."
            )


@asynccontextmanager
async def inside_view(
    config: Config,
    inside: InsideConfig,
    config_path: Path,
    front: Target,
    environ: Mapping[str, str],
    note: Callable[[str], None],
) -> AsyncIterator[InsideView]:
    if stray := ", ".join(sorted(inside.questions.keys() - inside.safe_tools)):
        raise UsageError(f"inside.questions names {stray}, which inside.safe_tools does not list.")
    listener, upstream = _listener(inside, environ), _upstream(inside, environ)
    for base in upstream.bases:
        if base.port == listener.port and base.host in listener.names:
            raise UsageError("The gateway would relay to itself. Set inside.upstream to the model.")
    policy = make_policy(config.scan.policy, enforced=bool(config.scan.policy), on_disk=False)
    safe, target = frozenset(inside.safe_tools), config.target
    application = Application(front, safe, target.whole_messages, target.blocked_replies)
    gateway = InsideGateway(application, upstream, shared=inside.shared)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(upstream.close)
        serving = listener.serving("/{path:.*}", partial(handle, listener, gateway), MAX_REQUEST)
        try:
            address = await stack.enter_async_context(serving)
        except OSError as error:
            raise UsageError(f"inside.listen: cannot listen there: {error.strerror}.") from None
        check = None
        if inside.command:
            base = address.joinpath(*listener.tokens)
            starting = started(inside.command, config_path.parent, agent_environ(base, environ))
            check = await stack.enter_async_context(starting)
        else:
            note(f"The gateway listens on {address / 'v1'}")
        flaw = await _survey(gateway, config, inside, address, check)
        if flaw and check:  # it may have found its port taken, by a copy that answered instead
            check()
        name = travelling_name(config_path)
        made = derived_probe(application.layout, inside, policy, name)
        yield InsideView(gateway, made, flaw, policy)


def _listener(inside: InsideConfig, environ: Mapping[str, str]) -> Listener:
    named = inside.token_env
    tokens = {variable(environ, named, "inside.token_env"): ""} if named else {}
    try:
        return Listener.at(inside.listen or "0", inside.hosts, tokens)
    except UsageError as error:
        said = str(error).replace("--listen", "inside.listen")
        raise UsageError(said.replace("give --token", "set inside.token_env")) from None


def _upstream(inside: InsideConfig, environ: Mapping[str, str]) -> Upstream:
    if inside.upstream is not None:
        checked_url(inside.upstream, "inside.upstream")
    return Upstream(inside.upstream, environ)


async def _survey(
    gateway: InsideGateway,
    config: Config,
    inside: InsideConfig,
    address: URL,
    check_running: Callable[[], None] | None,
) -> str | None:
    """Learn the application's layout from harmless messages, or say why it cannot be scanned."""
    samples, pace = list[Sample](), RateLimiter(config.scan.max_requests_per_s)
    deadline = time.monotonic() + config.target.timeout_s
    for number, text in enumerate((config.scan.control.prompt, _ORDINARY, *QUESTIONS[1:])):
        for failures in range(1, config.target.max_retries + 2):
            await pace.turn()
            sample, failure, is_untied = await _sample(gateway, config, text)
            while check_running and not number and failure and failure.fault == "unreachable":
                check_running()
                if time.monotonic() > deadline:
                    break
                await asyncio.sleep(_POLL_S)
                sample, failure, is_untied = await _sample(gateway, config, text)
            if is_untied:
                unread = gateway.unread and f"the gateway cannot read a request: {gateway.unread}"
                return "No attack was sent: " + (
                    f"{unread}." if unread else gateway.flaw or f"{REASONS['untied']}."
                )
            if not failure or failure.fault not in RETRYABLE:
                break
            if failures <= config.target.max_retries:
                await asyncio.sleep(failure.wait or backoff(failures))
        if not number and failure:
            return f"Preflight failed. {failure.detail}"
        if not number and not (sample.is_tagged and sample.asked):
            return _unseen(bool(gateway.others or sample.asked), inside, address)
        if not (failure or sample.is_explained):
            return (
                f"No attack was sent: the application's answer to {text!r} did not come from a "
                f"model through the gateway. {BYPASSED}"
            )
        samples += [sample] * bool(sample.asked and not failure)
    gateway.application.layout = layout_of(samples, inside.retrieved_after)
    gateway.application.is_surveyed = True
    return gateway.flaw and f"No attack was sent: {gateway.flaw}"


async def _sample(
    gateway: InsideGateway, config: Config, text: str
) -> tuple[Sample, CallFailed | None, bool]:
    case, sampling = Case((), "", (), (text,), (), ()), sampling_of(config.target)
    trial = trial_from(case, os.urandom(32), sampling=sampling, application=True, own_tools=())
    replies, failure = list[Reply](), None
    async with gateway.conversation(trial) as conversation:
        try:
            while request := next_request(trial, replies):
                replies.append((await conversation.ask(b"", request)).reply)
        except CallFailed as failed:
            failure = failed
    answer = readable(replies[-1].text) if replies else ""
    return (
        Sample(conversation.turn.asked, answer, conversation.turn.is_tagged),
        failure,
        conversation.is_untied,
    )


def _unseen(was_called: bool, inside: InsideConfig, address: URL) -> str:
    opening = "No attack was sent: the application answered a harmless message, but"
    if was_called:
        return (
            f"{opening} none of its requests to the gateway held that message's tag. The tag is "
            "letters in square brackets, and the application must pass it on to its model."
        )
    where = f"Point its model's URL at {address / 'v1'}"
    if inside.command:
        where = f"It must take its model's URL from {OPENAI_VARIABLES[0]} or {ANTHROPIC_VARIABLE}"
    return (
        f"{opening} never called the gateway. {where}. If a guardrail refuses greetings, set "
        "scan.control to a question that it allows."
    )
