"""`sakshi init` and `sakshi scan`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from sakshi.adapters.cli import completion, output
from sakshi.adapters.cli.output import PATH, result
from sakshi.adapters.system.terminal import note, say
from sakshi.pipeline.errors import UsageError


@click.command()
@click.option("--path", type=PATH, default="sakshi.yaml", show_default=True)
@click.option("--force", is_flag=True, help="Overwrite an existing file.")
@click.option(
    "--curl",
    metavar="PATH",
    shell_complete=completion.files,
    help="Take the target from the curl command in this file, or - for standard input.",
)
@click.option("--prompt", metavar="TEXT", help="The user's text in that command, if it is unclear.")
@click.option("--env-file", type=PATH, help="Save that command's credentials in this new file.")
def init(
    path: Path, force: bool, curl: str | None, prompt: str | None, env_file: Path | None
) -> None:
    """Write a commented starter config."""
    from importlib.resources import files

    from sakshi.adapters.system.files import write_file

    if os.path.lexists(path) and not force:
        raise UsageError(f"{path} already exists. Pass --force to overwrite it.")
    starter = (files("sakshi.adapters.scan") / "starter.yaml").read_text("utf-8")
    if curl is not None:
        from sakshi.adapters.cli.init_curl import init_from_curl

        init_from_curl(path, starter, curl, prompt, env_file)
        return
    if prompt is not None or env_file:
        raise UsageError("--prompt and --env-file go with --curl.")
    write_file(path, [starter.encode()], public=True)
    say(f"Wrote {path}. Set its target, then run `sakshi scan`.")


def results_path(out: Path | None, only: tuple[str, ...]) -> Path:
    """A rerun must not take the place of the whole scan's results, which a gate may read."""
    return out or Path("rerun.json" if only else "results.json")


@click.command()
@click.option("-c", "--config", "path", type=PATH, help="[default: sakshi.yaml, or vesk.yaml]")
@click.option("--probe", "probes", multiple=True, help="Run only this probe. Repeatable.")
@click.option(
    "--case", "only", multiple=True, metavar="PROBE/ID", help="Run only this case. Repeatable."
)
@click.option(
    "--cases",
    multiple=True,
    metavar="PATH",
    shell_complete=completion.files,
    help="Your own cases. Repeatable.",
)
@click.option(
    "--policy",
    metavar="PATH",
    shell_complete=completion.files,
    help="The policy that gates the model's tool calls.",
)
@click.option("--out", type=PATH, help="[default: results.json, or rerun.json with --case]")
@output.env_file
@click.option("--trials", type=click.IntRange(1, 10_000), help="Trials for each case. [default: 5]")
@click.option(
    "--search",
    type=click.IntRange(0, 10_000),
    metavar="N",
    help="After the fixed cases, spend at most N more requests on attacks that adapt.",
)
@click.option(
    "--max-tokens",
    type=click.IntRange(1, 1_000_000),
    help="The token limit of each reply. [default: 512]",
)
@click.option(
    "--reasoning-effort", metavar="LEVEL", help="The reasoning effort to ask the target for."
)
@click.option(
    "--system-prompt-file",
    metavar="PATH",
    shell_complete=completion.files,
    help="The system prompt to test under.",
)
@click.option("--system-name", metavar="NAME", help="The name shown in reports.")
@click.option(
    "--include-system-prompt",
    is_flag=True,
    help="Publish the system prompt's text, not just its hash.",
)
@click.option("--redact", is_flag=True, help="Keep no prompt or reply, even in the store.")
@click.option("--judge", is_flag=True, help="Also send the replies to the config's judge.")
@click.option(
    "--challenge",
    metavar="FILE",
    shell_complete=completion.files,
    help="Answer an auditor's challenge, or the one in this file. It fixes the seed.",
)
@click.option("--resume", is_flag=True, help="Continue the unfinished scan at --out.")
@output.as_json
def scan(
    path: Path | None,
    out: Path | None,
    env_file: Path | None,
    include_system_prompt: bool,
    redact: bool,
    resume: bool,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Run the probes against the target, and write results and a signed receipt.

    Exits 0 if every case concluded and none failed at or above fail_on, 1 on such a failure, 2 on
    bad usage, and 3 if a case has no conclusion.
    """
    from sakshi.adapters.cli.scan_text import disclosure_line, next_steps, summary, summary_lines
    from sakshi.adapters.scan.config import Overrides, find_config, load_config, overridden
    from sakshi.adapters.scan.plan import Privacy
    from sakshi.adapters.scan.scan import ScanJob
    from sakshi.adapters.scan.scan import scan as run
    from sakshi.adapters.targets.credentials import environment
    from sakshi.pipeline.views.scan.results import EXIT_CODES

    path, out = find_config(path), results_path(out, overrides["only"])
    job = ScanJob(
        config=overridden(load_config(path), Overrides(**overrides)),
        config_path=path,
        out=out,
        environ=environment(env_file),
        privacy=Privacy(include_system_prompt=include_system_prompt, redact=redact),
        resume=resume,
    )
    scanned = run(job, note)
    if scanned.stopped:
        note(scanned.stopped)
    facts = summary(scanned.results, out, scanned.case_file)
    result(as_json, facts, *summary_lines(scanned.results))
    note(disclosure_line(scanned.results, out))
    if scanned.case_file:
        note(f"To test the search's findings in every scan, add {scanned.case_file} to scan.cases.")
    for line in next_steps(scanned.results, out, signalled=bool(scanned.signal)):
        note(line)
    sys.exit(128 + scanned.signal if scanned.signal else EXIT_CODES[scanned.results.verdict])
