"""The `sakshi` command. Each subcommand imports its heavy libraries only when it runs."""

import gc
import io
import sys
import traceback
from typing import Any

import click

from sakshi import __version__
from sakshi.adapters.cli import (
    audit,
    demo,
    endorse,
    fleet,
    generate,
    keys,
    proxy,
    report,
    runs,
    scan,
    serve,
    store,
    verify,
)
from sakshi.adapters.cli.output import note
from sakshi.pipeline.errors import EvidenceError, SakshiError
from sakshi.pipeline.store.checks import Violation

INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Commands(click.Group):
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
        except KeyboardInterrupt:
            note("Interrupted.")
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sakshi")
def cli() -> None:
    """Evidence for AI systems. Start with `sakshi demo`, or `sakshi init` for your own endpoint."""


for command in (
    demo.demo,
    scan.init,
    scan.scan,
    report.report,
    report.compare,
    verify.verify,
    runs.runs,
    runs.show,
    runs.export,
    runs.disclose,
    generate.generate,
    proxy.proxy,
    proxy.accept,
    serve.serve,
    serve.config,
    keys.key,
    *endorse.COMMANDS,
    *audit.COMMANDS,
    *store.COMMANDS,
    *fleet.COMMANDS,
):
    cli.add_command(command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a console that is not UTF-8
    # Imports make most of a command's objects, and few cycles. Collecting among them as they load,
    # and again on the way out, would take a sixth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        cli(prog_name="sakshi")
    except Exception:
        # Python would exit 1, which scripts read as a proven failure or a forgery.
        traceback.print_exc()
        note("That is a fault in sakshi, and says nothing about what it was checking.")
        sys.exit(SakshiError.exit_code)
    finally:
        gc.freeze()
