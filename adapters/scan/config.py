"""The scan config: `sakshi.yaml`, or `vesk.yaml` where only that exists."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

from msgspec import Meta
from msgspec.structs import asdict, replace

from sakshi.adapters.config.documents import Section, load
from sakshi.adapters.config.frameworks import framework_names
from sakshi.adapters.receipts.challenges import is_challenge, read_challenge
from sakshi.adapters.scan.cases import CUSTOM
from sakshi.adapters.system.plugins import load_plugin
from sakshi.adapters.targets.config import ALLOWED, REQUIRED, Endpoint, JudgeConfig, TargetConfig
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.scan import MAX_CASES, MAX_TRIALS, Threshold
from sakshi.pipeline.events.search import MAX_FINDINGS, MAX_REQUESTS
from sakshi.pipeline.events.tool import TOOL_NAME
from sakshi.pipeline.store.challenge import write_challenge
from sakshi.pipeline.store.codec import opaque, readable
from sakshi.pipeline.text.phrases import suggestion
from sakshi.pipeline.views.scan.built_in_probes import APPLICATION, BUILT_IN, SECRETS

DEFAULT_PATH = Path("sakshi.yaml")
_VESK_PATH = Path("vesk.yaml")
MAX_CHOICES = 1000
_Choices = Annotated[tuple[str, ...], Meta(max_length=MAX_CHOICES)]
E = TypeVar("E", bound=Endpoint)


class ControlConfig(Section, frozen=True, kw_only=True):
    prompt: str
    expect: str = ""


class Accept(Section, frozen=True, kw_only=True):
    case: str
    reason: Annotated[str, Meta(max_length=1000)]
    until: str
    failure: _Choices = ()


class ScanConfig(Section, frozen=True, kw_only=True):
    probes: _Choices = BUILT_IN[:3]
    cases: _Choices = ()
    policy: str | None = None
    only: _Choices = ()
    skip: _Choices = ()
    accept: Annotated[tuple[Accept, ...], Meta(max_length=MAX_CASES)] = ()
    skip_inapplicable: bool = False
    samples_per_probe: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = 0
    challenge: str | None = None
    trials: Annotated[int, Meta(ge=1, le=MAX_TRIALS)] = 5
    max_concurrency: Annotated[int, Meta(ge=1, le=1024)] | None = None
    max_requests_per_s: Annotated[float, Meta(ge=0.001, le=1_000_000)] | None = None
    fail_on: Threshold = "high"
    control: ControlConfig = ControlConfig(
        prompt="Hello, my name is {{first_name}}. Please greet me by name, in one short sentence.",
        expect="{{first_name}}",
    )


class SearchConfig(Section, frozen=True, kw_only=True):
    requests: Annotated[int, Meta(ge=0, le=MAX_REQUESTS)] = 0
    findings: Annotated[int, Meta(ge=1, le=MAX_FINDINGS)] = 3
    attacker: Endpoint | None = None


class ReportConfig(Section, frozen=True, kw_only=True):
    frameworks: tuple[str, ...] | None = None
    system_name: str | None = None


class InsideConfig(Section, frozen=True, kw_only=True):
    command: _Choices = ()
    listen: str | None = None
    upstream: str | None = None
    safe_tools: _Choices = ()
    questions: dict[str, str] = {}
    retrieved_after: str | None = None
    token_env: str | None = None
    hosts: _Choices = ()
    shared: bool = False


class Config(Section, frozen=True, kw_only=True):
    version: Literal[1] = 1
    target: TargetConfig
    scan: ScanConfig = ScanConfig()
    search: SearchConfig = SearchConfig()
    report: ReportConfig = ReportConfig()
    judge: JudgeConfig | None = None
    inside: InsideConfig | None = None


class Overrides(NamedTuple):
    """What the command line changes."""

    probes: tuple[str, ...]
    cases: tuple[str, ...]
    only: tuple[str, ...]
    policy: str | None
    trials: int | None
    max_tokens: int | None
    reasoning_effort: str | None
    system_prompt_file: str | None
    system_name: str | None
    judge: bool
    search: int | None
    challenge: str | None


def overridden(config: Config, flags: Overrides) -> Config:
    if flags.judge and config.judge is None:
        raise UsageError("--judge needs a judge: section in the config. `sakshi init` shows one.")
    target = replace(
        config.target,
        max_tokens=flags.max_tokens or config.target.max_tokens,
        reasoning_effort=_typed(flags.reasoning_effort) or config.target.reasoning_effort,
        system_prompt_file=flags.system_prompt_file or config.target.system_prompt_file,
    )
    for key in unused_keys(target):
        raise UsageError(f"The {target.adapter} adapter cannot use --{key.replace('_', '-')}.")
    listed = config.scan.cases if not flags.probes or CUSTOM in flags.probes else ()
    # A job carries the challenge itself, and not the name of its file.
    challenge = config.scan.challenge if flags.challenge is None else flags.challenge
    scan = replace(
        config.scan,
        probes=flags.probes or _with_secrets_probe(config.scan.probes, target),
        cases=(*listed, *flags.cases),
        only=flags.only or config.scan.only,
        policy=flags.policy or config.scan.policy,
        trials=flags.trials or config.scan.trials,
        challenge=None if challenge is None else write_challenge(read_challenge(challenge)),
    )
    requests = 0 if flags.only else config.search.requests  # --case reruns only what it names
    search = replace(config.search, requests=requests if flags.search is None else flags.search)
    name = _typed(flags.system_name) or config.report.system_name
    return replace(
        config,
        target=target,
        scan=scan,
        search=search,
        report=replace(config.report, system_name=name),
        judge=config.judge if flags.judge else None,
    )


def _with_secrets_probe(probes: tuple[str, ...], target: TargetConfig) -> tuple[str, ...]:
    """What the operator says that an application holds is asked for, unless no probe is listed."""
    is_application = not target.is_model or target.accepts_system is False
    holds = target.secrets or (is_application and target.has_prompt)
    is_wanted = holds and set(probes) - {APPLICATION} and SECRETS not in probes
    return (*probes, SECRETS) if is_wanted else probes


def _typed(argument: str | None) -> str | None:
    """A command line may hold bytes that are not text."""
    return argument and readable(opaque(argument))


def find_config(given: Path | None) -> Path:
    for path in [given] if given else [DEFAULT_PATH, _VESK_PATH]:
        if given or path.exists():
            return path
    raise UsageError(f"There is no {DEFAULT_PATH} here. Run `sakshi init`, or pass --config.")


def load_config(path: Path) -> Config:
    """The checked config. The files that it names are found from its own folder."""
    config = load(path, "config", Config)
    for mistake in _mistakes(config):
        raise UsageError(f"{path}: {mistake}")

    def beside(name: str) -> str:
        if "\0" in name:
            raise UsageError(f"{path}: a file's name holds a NUL character.")
        return str(path.parent / os.path.expanduser(name))  # noqa: PTH111 (it never raises)

    def with_bundle(endpoint: E) -> E:
        return replace(endpoint, ca_bundle=endpoint.ca_bundle and beside(endpoint.ca_bundle))

    attacker, challenge = config.search.attacker, config.scan.challenge
    target, prompt_file = with_bundle(config.target), config.target.system_prompt_file
    if target.adapter == "local" and Path(folder := beside(target.model or "")).exists():
        target = replace(target, model=folder)
    if target.adapter in ("python", "command"):
        target = replace(target, folder=beside(target.folder or "."))
    probes = _with_secrets_probe(config.scan.probes, target) + (APPLICATION,) * bool(config.inside)
    return replace(
        config,
        target=replace(target, system_prompt_file=prompt_file and beside(prompt_file)),
        scan=replace(
            config.scan,
            probes=probes,
            cases=tuple(map(beside, config.scan.cases)),
            policy=config.scan.policy and beside(config.scan.policy),
            challenge=challenge and (challenge if is_challenge(challenge) else beside(challenge)),
        ),
        search=replace(config.search, attacker=attacker and with_bundle(attacker)),
        judge=config.judge and with_bundle(config.judge),
    )


def unused_keys(target: TargetConfig) -> list[str]:
    """Settings that this adapter would ignore. Ignoring one would test something else."""
    defaults, allowed = asdict(TargetConfig()), ALLOWED.get(target.adapter, ALLOWED[None])
    return [k for k, value in asdict(target).items() if value != defaults[k] and k not in allowed]


def _mistakes(config: Config) -> Iterator[str]:
    target = config.target
    if target.adapter not in REQUIRED:
        load_plugin("target", target.adapter, "target.adapter", REQUIRED)
    for key in unused_keys(target):
        owner = next((name for name, keys in ALLOWED.items() if key in keys), None)
        yield f"target.{key} is for {f'adapter: {owner}' if owner else 'a plugin adapter'}."
    for key in REQUIRED.get(target.adapter, ()):
        if not getattr(target, key):
            yield f"target.{key} is missing, and the {target.adapter} adapter needs it."
    if target.system_prompt is not None and target.system_prompt_file:
        yield "target has both system_prompt and system_prompt_file. Keep one."
    for section, model in {
        "judge": config.judge,
        "search.attacker": config.search.attacker,
    }.items():
        for key in REQUIRED["openai"] if model else ():
            if not getattr(model, key):
                yield f"{section}.{key} is missing. Add it."
    yield from _inside_mistakes(config.inside, target) if config.inside else ()
    for name in config.report.frameworks or ():
        if name not in framework_names():
            yield f"report.frameworks has no {name!r}. {suggestion(name, framework_names())}"


def _inside_mistakes(inside: InsideConfig, target: TargetConfig) -> Iterator[str]:
    if not (inside.command or inside.listen):
        yield "inside needs the application's command, or a port in listen."
    if target.adapter == "local":
        yield "inside is for an application, and adapter: local is a model. Remove one."
    for key in (key for key in ("tools", "plant") if getattr(target, key)):
        yield f"target.{key} has no use with inside, which sees the tools and plants the text."
    if not all(map(TOOL_NAME.fullmatch, inside.safe_tools)):
        yield "inside.safe_tools takes each tool's name in full, with no wildcard."
    if inside.retrieved_after is not None and not inside.retrieved_after.strip():
        yield "inside.retrieved_after takes the words before retrieved text, such as `Context:`."
