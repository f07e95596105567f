"""Making jobs of what is on the submitter's machine."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from sakshi.adapters.fleet.allowlist import check_portable
from sakshi.adapters.fleet.jobs import MAX_INPUT, RecomputeInput, ScanInput
from sakshi.adapters.fleet.literal_secrets import refuse_secrets
from sakshi.adapters.log.sources import RUN_PREFIX, find_run, first_bytes
from sakshi.adapters.models.conversions import recorded_name
from sakshi.adapters.scan.acceptances import acceptances
from sakshi.adapters.scan.config import Config
from sakshi.adapters.scan.selection import select, travelling_name
from sakshi.adapters.storage.postgres import PostgresStore
from sakshi.adapters.system.files import read_bytes
from sakshi.adapters.targets.config import Endpoint
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.receipt import MAGIC
from sakshi.pipeline.verify.verdict import VerificationPolicy

E = TypeVar("E", bound=Endpoint)


def scan_input(
    store: PostgresStore, config: Config, path: Path, *, include_system_prompt: bool, redact: bool
) -> ScanInput:
    """The scan, with the files that it names. Mistakes in its cases show now, not on a worker."""
    check_portable(config)
    selection = select(config, path, os.environ)
    list(acceptances(config.scan.accept, selection))
    files: dict[str, bytes] = {}

    def carried(original: str) -> str:
        name, data = travelling_name(Path(original)), read_bytes(Path(original), "file")
        if files.setdefault(name, data) != data:
            raise UsageError(f"The scan has two files named {name}. Rename one.")
        return name

    for name in selection.files:
        carried(name)
    if config.target.adapter == "local":
        model = recorded_name(config.target.model or "")
        config = replace(config, target=replace(config.target, model=model))
    job = ScanInput(
        config=with_paths(config, carried),
        config_name=travelling_name(path),
        files=files,
        include_system_prompt=include_system_prompt,
        redact=redact,
    )
    refuse_secrets(job, os.environ, store.database.password)
    return job


def with_paths(config: Config, change: Callable[[str], str]) -> Config:
    """The config, with the name of each file that a scan would read changed."""

    def with_bundle(endpoint: E) -> E:
        return replace(endpoint, ca_bundle=endpoint.ca_bundle and change(endpoint.ca_bundle))

    scan, prompt_file = config.scan, config.target.system_prompt_file
    target = replace(config.target, system_prompt_file=prompt_file and change(prompt_file))
    attacker = config.search.attacker
    cases, policy = tuple(map(change, scan.cases)), scan.policy and change(scan.policy)
    return replace(
        config,
        target=with_bundle(target),
        scan=replace(scan, cases=cases, policy=policy),
        search=replace(config.search, attacker=attacker and with_bundle(attacker)),
        judge=config.judge and with_bundle(config.judge),
    )


def recompute_input(
    store: PostgresStore, run_or_file: str, verify_policy: VerificationPolicy
) -> RecomputeInput:
    run = receipt = None
    if RUN_PREFIX.fullmatch(run_or_file) and not os.path.lexists(run_or_file):
        run = find_run(store, run_or_file)
    elif os.path.lexists(run_or_file) and not first_bytes(run_or_file).startswith(MAGIC):
        raise UsageError(f"{run_or_file} is not a sakshi receipt. `sakshi verify` says what it is.")
    else:
        receipt = read_bytes(Path(run_or_file), "receipt", MAX_INPUT // 2)
    return RecomputeInput(
        run=run,
        receipt=receipt,
        trust=verify_policy.trust,
        pinned=verify_policy.pinned,
        integrity_only=verify_policy.integrity_only,
        require=verify_policy.require,
    )
