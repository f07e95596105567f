"""`sakshi gateway`."""

import os
import sys
from functools import partial
from pathlib import Path

import click

from sakshi.adapters.cli import completion, draft_options, output, server_options
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import Diverged, UsageError


@click.command(context_settings={"allow_interspersed_args": False})
@server_options.allow
@server_options.policy
@server_options.watch
@server_options.draft
@server_options.receipt
@click.option(
    "--upstream",
    metavar="URL",
    help="The model's base URL. "
    "[default: OPENAI_BASE_URL and ANTHROPIC_BASE_URL, or the providers]",
)
@click.option(
    "--model",
    metavar="M",
    shell_complete=completion.files,
    help="Answer from this model, on the exact engine: a Hugging Face id, folder or GGUF file.",
)
@click.option("--threads", type=click.IntRange(1, 256), help="The threads for --model.")
@draft_options.draft_model
@draft_options.no_drafts
@click.option("--replay", metavar="RUN_OR_FILE", help="Answer from this run, with no network.")
@click.option("--run-tools", is_flag=True, help="In a replay, let the agent run its tools again.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="REGEX",
    help="In a replay, text in a message that may differ, such as a date. Repeatable.",
)
@output.trust
@click.option("--listen", metavar="[HOST:]PORT", help="Serve here, in place of running COMMAND.")
@server_options.host
@server_options.token
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def gateway(
    allow: tuple[str, ...],
    policy: Path | None,
    watch: bool,
    draft: Path | None,
    receipt: Path | None,
    upstream: str | None,
    model: str | None,
    threads: int | None,
    draft_model: str | None,
    no_drafts: bool,
    replay: str | None,
    run_tools: bool,
    ignore: tuple[str, ...],
    trust: tuple[str, ...],
    listen: str | None,
    host: tuple[str, ...],
    token: tuple[str, ...],
    command: tuple[str, ...],
) -> None:
    """Record, gate or replay any agent: sakshi gateway --policy FILE -- COMMAND...

    The command's model calls go through the gateway, which decides each tool call before the agent
    sees it. With neither --allow nor --policy, it only records. It exits with the command's code.
    """
    from sakshi.adapters.config.policy import make_policy
    from sakshi.adapters.gateway import service
    from sakshi.adapters.gateway.hosted import HostedGateway
    from sakshi.adapters.gateway.replay import ReplayGateway
    from sakshi.adapters.gateway.upstream import Upstream
    from sakshi.adapters.serving.listener import Listener
    from sakshi.adapters.serving.policy_draft import default_draft
    from sakshi.adapters.serving.tokens import read_tokens
    from sakshi.adapters.system.programs import located

    if bool(command) == (listen is not None):
        raise UsageError("Give either the agent's command after --, or --listen.")
    if "--" not in sys.argv and {"--policy", "--allow"} & {w.partition("=")[0] for w in command}:
        raise UsageError("Put the gateway's options first, and then -- before the agent's command.")
    if joined := next((tool for tool in allow if "," in tool), None):
        raise UsageError(f"--allow takes one tool, and not {joined[:80]!r}. Repeat it for each.")
    output.check_needs(
        ("--draft", draft, "--watch", watch),
        ("--threads", threads, "--model", model),
        ("--draft-model", draft_model, "--model", model),
        ("--no-drafts", no_drafts, "--model", model),
        ("--run-tools", run_tools, "--replay", replay),
        ("--ignore", ignore, "--replay", replay),
        ("--trust", trust, "--replay", replay),
        ("--host", host, "--listen", listen),
        ("--token", token, "--listen", listen),
    )
    if model is not None and upstream is not None:
        raise UsageError("Give --model or --upstream, not both.")
    command = command and tuple(located(command, "The agent's command"))
    listener = Listener.at("0" if listen is None else listen, host, read_tokens(token))
    if replay is not None:
        if allow or policy or watch or receipt or upstream or model:
            raise UsageError(
                "A replay takes its replies and decisions from the run, and records nothing. Leave "
                "out --allow, --policy, --watch, --receipt, --upstream and --model. To try another "
                "policy, use `sakshi policy test`."
            )
        replaying = ReplayGateway(replay, trust, run_tools=run_tools, ignore=ignore)
        try:
            sys.exit(service.replay(listener, command, replaying))
        except Diverged as error:
            for line in f"Error: {error}".split("\n"):
                note(line)
            sys.exit(error.exit_code)
    rules = make_policy(policy, allow, enforced=bool(allow or policy) and not watch)
    draft = draft or default_draft() if watch else None
    if model is None:
        hosted = partial(HostedGateway, upstream=(provider := Upstream(upstream, os.environ)))
        defaults = {} if provider.is_openai else service.NO_TRACES
        sys.exit(service.record(listener, command, rules, hosted, receipt, draft, defaults))

    from sakshi.adapters.gateway.local.gateway import LocalGateway
    from sakshi.adapters.models.local import load_model

    drafts = draft_options.drafts_of(draft_model, no_drafts)
    with load_model(model, threads=threads, drafts=drafts, progress=note) as loaded:
        local = partial(LocalGateway, model=loaded, name=model)
        sys.exit(service.record(listener, command, rules, local, receipt, draft, service.OFFLINE))
