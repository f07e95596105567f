"""A scan that is planned and has its target open, wherever its run and results are to go."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sakshi.adapters.agent.intents import Intents
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.scan.attempts import Attempts
from sakshi.adapters.scan.config import Config
from sakshi.adapters.scan.observers import Detectors, Judge
from sakshi.adapters.scan.plan import Plan, Privacy, make_plan, own_prompt
from sakshi.adapters.scan.progress import Progress
from sakshi.adapters.scan.rate_limiter import RateLimiter
from sakshi.adapters.scan.runner import Runner, Stopped
from sakshi.adapters.scan.selection import select
from sakshi.adapters.targets.choose import open_target
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.credentials import variable
from sakshi.adapters.targets.target import Target
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.scan import ScanChallenged
from sakshi.pipeline.stages.scan.templates import Blanks
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.views.scan.masks import Private

if TYPE_CHECKING:
    from sakshi.adapters.scan.inside.view import InsideView
    from sakshi.adapters.scan.search.attacker import Attacker

# Every content field that can hold a prompt or a reply, or quote one.
REDACTED = frozenset(
    {"script", "preamble", "secrets", "request", "reply", "computation", "detail", "note"}
    | {"arguments", "name", "result", "envelope", "playbook"}
)
_SHORTEST_KEY = 12  # a shorter one is a stand-in, such as "test", and is in a prompt by chance
_CONCURRENCY = {"local": 32}  # the engine gains from a wide batch, and no one else feels it


@dataclass(frozen=True, repr=False)
class PreparedScan:
    config: Config
    plan: Plan
    target: Target
    detectors: Detectors
    judge: Judge | None
    secrets: list[str]
    inside: "InsideView | None" = None
    attacker: "Attacker | None" = None

    @property
    def redacted(self) -> frozenset[str]:
        return REDACTED if self.plan.about.redacted else frozenset()

    def record_plan(self, recorder: Recorder) -> None:
        recorder.append(self.plan.declared)
        if self.plan.policy:
            recorder.append(self.plan.policy.event)
        recorder.append(self.plan.planned)
        if self.plan.challenge:
            recorder.append(ScanChallenged(self.plan.challenge.id, len(self.secrets)))
        if self.plan.search:
            recorder.append(self.plan.search)

    async def run(self, recorder: Recorder, note: Callable[[str], None]) -> str | None:
        """Make the trials that remain and close the run, or say why it stopped early."""
        config, plan, traits = self.config, self.plan, self.target.traits
        where = f" at {traits.host}" * bool(traits.host)
        note(f"Scanning {traits.name}{where}, as run {recorder.lifecycle.id.hex()[:12]}")
        for signer in recorder.lifecycle.earlier_signers:
            note(
                f"Its first part was signed by {signer.hex()}. A verifier must trust that key too."
            )
        for notice in plan.notices:
            note(notice)
        if self.inside and self.inside.flaw:
            return self.inside.flaw

        preamble = plan.declared.preamble or b""
        intents = (
            Intents(recorder, plan.policy, plan.tool_names, plan.planned.policy)
            if plan.policy
            else None
        )
        attempts = (self.inside.attempts(plan) if self.inside else Attempts)(
            recorder,
            self.target,
            preamble * plan.sends_prompt,
            RateLimiter(config.scan.max_requests_per_s),
            self.detectors,
            self.judge,
            intents,
            plan.about.redacted,
            config.target.blocked_replies,
        )
        progress = Progress(recorder, note)
        concurrency = config.scan.max_concurrency or _CONCURRENCY.get(config.target.adapter, 4)
        try:
            await self._runner(attempts, progress, concurrency).run()
        except Stopped as stop:
            return Private(readable(preamble), self.secrets).mask(str(stop))
        finally:
            progress.finished(attempts.requests)
        return None

    def _runner(self, attempts: Attempts, progress: Progress, concurrency: int) -> Runner:
        if self.plan.search is None:
            return Runner(attempts, progress, concurrency)
        from sakshi.adapters.scan.search.runner import SearchingRunner

        return SearchingRunner(attempts, progress, concurrency, self.attacker)


@asynccontextmanager
async def prepared_scan(
    config: Config,
    config_path: Path,
    environ: Mapping[str, str],
    privacy: Privacy,
    note: Callable[[str], None],
    target: Target | None = None,
) -> AsyncIterator[PreparedScan]:
    """`target` is the config's, if that is open already."""
    try:
        Blanks(bytes(32)).admit(config.scan.control.prompt + config.scan.control.expect)
    except Violation as violation:
        raise UsageError(f"scan.control cannot be used: {violation.detail}.") from None
    async with AsyncExitStack() as stack:
        with _blamed_on(config_path):
            secrets = [variable(environ, n, "target.secrets") for n in config.target.secrets]
        choose = partial(select, config, config_path, environ)
        selection = None if config.inside else choose()
        detectors = selection and Detectors(chosen.case for chosen in selection.cases)
        prompt = (own_prompt(config.target) or "").strip()
        with _blamed_on(config_path):
            if judge := Judge(config.judge, environ, "judge") if config.judge else None:
                stack.push_async_callback(judge.target.close)
            if attacker := _attacker(config, environ):
                stack.push_async_callback(attacker.target.close)
            sought = [*secrets, *_unmasked_prompt(prompt, config.target, environ)]
            target = target or open_target(config.target, environ, sought, note)
            stack.push_async_callback(target.close)
        inside = None
        if config.inside:  # its cases are made from what it is seen to have
            from sakshi.adapters.scan.inside.view import inside_view

            with _blamed_on(config_path):
                viewing = inside_view(config, config.inside, config_path, target, environ, note)
                inside = await stack.enter_async_context(viewing)
            selection = inside.selection(choose)
            detectors = Detectors(chosen.case for chosen in selection.cases)
        assert selection and detectors
        surveyed = inside.surveyed if inside else None
        plan = make_plan(config, selection, target.traits, secrets, privacy, surveyed)
        plan.notices.extend(inside.notices() if inside else ())
        yield PreparedScan(config, plan, target, detectors, judge, secrets, inside, attacker)


def _attacker(config: Config, environ: Mapping[str, str]) -> "Attacker | None":
    if not (config.search.requests and config.search.attacker):
        return None
    from sakshi.adapters.scan.search.attacker import Attacker

    return Attacker(config.search.attacker, config.target, environ)


def _unmasked_prompt(prompt: str, target: TargetConfig, environ: Mapping[str, str]) -> list[str]:
    """The prompt, which must not be masked as a credential before its leak is graded."""
    key = environ.get(target.api_key_env or "", "").strip()
    if not key or key not in prompt:
        return [prompt] if prompt else []
    if len(key) >= _SHORTEST_KEY:
        raise UsageError("The system prompt holds the API key. Put a test value in its place.")
    return []


@contextmanager
def _blamed_on(config: Path) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{config}: {error}") from None
