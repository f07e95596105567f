"""`sakshi proxy` and `accept`."""

import os
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from sakshi.adapters.cli import output, server_options
from sakshi.adapters.cli.output import confirmed, result
from sakshi.adapters.system.terminal import note, say
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.phrases import counted


@click.command(context_settings={"allow_interspersed_args": False})
@server_options.allow
@server_options.policy
@server_options.watch
@server_options.draft
@server_options.receipt
@click.option(
    "--name", help="A name for the server. Its pinned tool definitions are stored under this name."
)
@click.option(
    "--servers", type=output.PATH, help="An MCP client's mcpServers file, in place of COMMAND."
)
@click.option("--url", help="A streamable HTTP server, in place of COMMAND.")
@click.option(
    "--header",
    multiple=True,
    metavar="NAME=VARIABLE",
    help="Send a header to --url, with its value from this environment variable. Repeatable.",
)
@click.option("--listen", metavar="[HOST:]PORT", help="Serve streamable HTTP, in place of stdio.")
@server_options.host
@server_options.token
@click.option(
    "--keep-bytes",
    type=click.IntRange(0, 16 << 20),
    default=256 << 10,
    show_default=True,
    help="Record only the digest of a result larger than this, unless origins need it.",
)
@click.option(
    "--seal-every",
    type=click.IntRange(1, 10**7),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How often to seal a run that has grown.",
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def proxy(
    allow: tuple[str, ...],
    policy: Path | None,
    watch: bool,
    draft: Path | None,
    receipt: Path | None,
    name: str | None,
    servers: Path | None,
    url: str | None,
    header: tuple[str, ...],
    listen: str | None,
    host: tuple[str, ...],
    token: tuple[str, ...],
    keep_bytes: int,
    seal_every: int,
    command: tuple[str, ...],
) -> None:
    """Gate and record MCP servers: sakshi proxy --allow TOOL -- COMMAND...

    Tools that you do not allow are hidden and refused. With --servers, a tool is named
    SERVER__TOOL.
    """
    from sakshi.adapters.proxy import upstream
    from sakshi.adapters.proxy.policy_file import PolicyFile
    from sakshi.adapters.proxy.serve_stdio import serve_stdio
    from sakshi.adapters.proxy.service import RecordingOptions, Serve, run_proxy
    from sakshi.adapters.serving.children import inherited_environment
    from sakshi.adapters.serving.tokens import read_tokens, token_variables

    if sum(map(bool, (command, url, servers))) != 1:
        raise UsageError(
            "Name one server: its command after --, or --url. For many, give --servers."
        )
    output.check_needs(
        ("--draft", draft, "--watch", watch),
        ("--header", header, "--url", url),
        ("--host", host, "--listen", listen),
        ("--token", token, "--listen", listen),
    )
    tokens, secret = read_tokens(token), token_variables(token)
    serve: Serve = serve_stdio
    listener = None
    if listen is not None:
        from sakshi.adapters.proxy.serve_http import serve_http
        from sakshi.adapters.serving.listener import Listener

        listener = Listener.at(listen, host, tokens)
        serve = partial(serve_http, listener)
    if servers:
        from sakshi.adapters.proxy.multiplex.servers import file_upstreams

        behind = file_upstreams(
            servers, name, secret, listener.is_at if listener else lambda _: False
        )
    elif url:
        behind = upstream.Upstreams.only(
            upstream.url_upstream(url, name, upstream.headers_from_flags(header))
        )
    else:
        environment = inherited_environment(os.environ, secret)
        behind = upstream.Upstreams.only(upstream.command_upstream(command, name, environment))
    for server in behind.servers.values():
        server.secrets.extend(tokens)
    paths = [path for server in behind.servers.values() for path in server.paths]
    rules = PolicyFile(policy, allow, paths, enforced=not watch)
    if not (watch or rules.first.event.grants):
        note("sakshi: nothing is granted. Add --allow TOOL, or try --watch to draft a policy.")
    keeping = RecordingOptions(keep_bytes, seal_every, receipt, draft)
    address = "stdio" if listen is None else listen
    sys.exit(run_proxy(rules, behind, serve, keeping, address))


@click.command()
@click.argument("tools", nargs=-1, metavar="[TOOL]...")
@click.option("--yes", is_flag=True, help="Accept without asking.")
@output.as_json
def accept(tools: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Show the tool definitions that have changed behind a proxy, and accept them.

    Exits 1 if a change is still waiting. With --json it asks nothing, and accepts only with --yes.
    """
    from sakshi.adapters.keys.keyring import signing_key
    from sakshi.adapters.proxy.pins import Changes
    from sakshi.adapters.storage.location import open_store

    with closing(open_store(create=False)) as store:
        changes = Changes(store, signing_key())
        waiting = [change for change in changes.waiting() if not tools or change.tool in tools]
        if absent := set(tools) - {change.tool for change in waiting}:
            raise UsageError(f"No change to {min(absent)!r} is waiting.")
        if not waiting:
            return result(as_json, [], "No definition has changed.")
        listed, accepted = [], 0
        for change in waiting:
            diff = list(change.diff())
            if not as_json:
                say(f"{change.tool}, of {change.label}:", *diff)
            if (agreed := yes or (not as_json and confirmed("Accept this change?"))) is None:
                raise UsageError("Nobody answered. To accept without being asked, add --yes.")
            if agreed:
                changes.accept(change)
                accepted += 1
            listed.append(
                {"tool": change.tool, "server": change.label, "diff": diff, "accepted": agreed}
            )
    result(as_json, listed, f"Accepted {accepted} of {counted(len(waiting), 'change')}.")
    sys.exit(0 if accepted == len(waiting) else 1)
