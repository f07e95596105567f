"""The `sakshi` command. Each subcommand imports its heavy libraries only when it runs."""

import gc
import io
import sys
from typing import Any

import click

from sakshi import __version__
from sakshi.adapters.cli import (
    approve,
    audit,
    backup,
    challenge,
    demo,
    endorse,
    events,
    gateway,
    generate,
    hook,
    jobs,
    keys,
    login,
    policy,
    proxy,
    report,
    runs,
    scan,
    seal,
    serve,
    store,
    verify,
    worker,
)
from sakshi.adapters.system.install import require_whole
from sakshi.adapters.system.terminal import note, write
from sakshi.pipeline.errors import EvidenceError, SakshiError
from sakshi.pipeline.store.checks import Violation

INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_SECTIONS: dict[str, dict[click.Command, str]] = {
    "Scan a model or an endpoint": {
        demo.demo: "See it all work, on a small local model",
        scan.init: "Write a starter config",
        scan.scan: "Attack the target, and write results and a signed receipt",
        report.compare: "List what changed between two scans",
    },
    "Record agents, reasoning and models": {
        gateway.gateway: "Record, gate or replay any agent, at its model's URL",
        proxy.proxy: "Gate and record the tools of MCP servers",
        login.login: "Log in to a remote MCP server, for the proxy",
        proxy.accept: "Review the tool definitions that changed behind a proxy",
        hook.hook: "Gate and record a coding agent's tools, as its hook",
        approve.approve: "Approve or refuse the tool calls that wait for a person",
        policy.policy: "Test a policy against past calls, or draft one from them",
        serve.serve: "Run the MCP reasoning server",
        serve.config: "Print a client's configuration for that server, or for the hook",
        generate.generate: "Make one recorded call to a local model",
    },
    "Look at runs": {
        runs.runs: "List the runs in the store",
        runs.show: "Print a run's events",
        events.events: "Search events across runs, or follow them",
        report.report: "Render a run as HTML, Markdown, SARIF or JUnit",
    },
    "Share and check evidence": {
        verify.verify: "Check a receipt, a bundle or a stored run",
        runs.export: "Write a run's receipt",
        runs.disclose: "Write the proof of one event",
        audit.bundle: "Write one zip for an auditor",
        challenge.challenge: "Ask a signer to repeat a scan, with a seed that you choose",
        endorse.timestamp: "Attach a third party's timestamp to a receipt",
        endorse.countersign: "Recompute someone else's receipt, and add your signature",
        keys.key: "Show, make, rotate, trust and revoke keys",
    },
    "Maintain the store": {
        audit.audit: "Verify every run, and check that none is missing",
        audit.checkpoint: "Print a signed checkpoint of the store, for later audits",
        store.import_: "Copy a receipt's run into the store",
        seal.seal: "Seal runs whose process died",
        store.forget: "Erase a run's content",
        store.retention: "Show or set how long content is kept",
        backup.backup: "Copy the store",
        backup.restore: "Copy a backup into an empty store",
        backup.repair: "Repair a damaged store from a backup or a receipt",
    },
    "Share work among machines": {
        jobs.submit: "Queue a scan or a recomputation",
        worker.worker: "Run queued jobs",
        jobs.jobs: "Watch jobs, and fetch their results",
    },
}

_IN_THE_VERIFIER = (verify.verify, runs.show, report.report, report.compare, challenge.challenge)


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:{width}}", does) for c, does in section.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and command not in _IN_THE_VERIFIER and not ctx.resilient_parsing:
            require_whole(f"`sakshi {name}`")
        if command:
            _repair_help(command, ctx)
        return name, command, rest

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        if option := super().get_help_option(ctx):
            option.callback = _print_help
        return option

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SakshiError as error:
            note(f"Error: {error}")
            ctx.exit(error.exit_code)
        except Violation as violation:  # one that a command met outside the fold
            note(f"Error: The store or file is damaged: {violation.detail}.")
            ctx.exit(EvidenceError.exit_code)
        except OSError as error:
            note(f"Error: {f'{error.filename}: ' * bool(error.filename)}{error.strerror or error}.")
            ctx.exit(SakshiError.exit_code)
        except MemoryError:
            note("Error: There is not enough memory for this command.")
            ctx.exit(SakshiError.exit_code)
        except KeyboardInterrupt:
            note("Interrupted.")
            ctx.exit(INTERRUPTED)


def _print_version(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        write(f"sakshi, version {__version__}\n")
        ctx.exit()


def _print_help(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        write(f"{ctx.get_help()}\n")
        ctx.exit()


def _repair_help(command: click.Command, ctx: click.Context) -> None:
    """Click would cut summaries short, and would fail if the help's reader has gone away."""
    command.short_help = command.get_short_help_str(sys.maxsize)
    if option := command.get_help_option(ctx):
        option.callback = _print_help
    for subcommand in getattr(command, "commands", {}).values():
        _repair_help(subcommand, ctx)


@click.group(
    cls=_Commands,
    commands=[command for section in _SECTIONS.values() for command in section],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="`sakshi COMMAND --help` says more. A run is named by the first 4 or more digits of its "
    "id. Most commands take --json.",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def cli() -> None:
    """Evidence for AI systems. Start with `sakshi demo`, or `sakshi init` for your own endpoint."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a console that is not UTF-8
    # Imports make most of a command's objects, and few cycles. Collecting among them as they load,
    # and again on the way out, would take a sixth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        # On Windows click would expand %NAME% and * in every argument, a prompt included.
        cli(prog_name="sakshi", windows_expand_args=False)
    except Exception:
        # Python would exit 1, which scripts read as a proven failure or a forgery.
        sys.excepthook(*sys.exc_info())
        note("This is a bug in sakshi. It says nothing about what you were checking.")
        sys.exit(SakshiError.exit_code)
    finally:
        gc.freeze()
