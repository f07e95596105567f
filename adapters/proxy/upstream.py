"""A server behind a proxy. Its arguments, path and headers go no further than here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sakshi.adapters.proxy.absent_tools import ONLY
from sakshi.adapters.proxy.headers import TOKEN
from sakshi.adapters.proxy.identity import identities, identity
from sakshi.adapters.proxy.transports import Connect, ConnectOne
from sakshi.adapters.proxy.upstream_stdio import StdioUpstream
from sakshi.adapters.serving.tokens import from_environment
from sakshi.adapters.system.credentials import (
    command_secrets,
    environment_secrets,
    header_secrets,
    url_secrets,
)
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.system.programs import located
from sakshi.pipeline.errors import UsageError

if TYPE_CHECKING:
    from sakshi.adapters.config.mcp_servers import WrittenOAuth
    from sakshi.adapters.proxy.bearer import Bearer


@dataclass
class Upstream:
    label: str  # fit to be shown
    identity: str  # whose pins apply
    earlier_identity: str  # whose pins it starts with
    connect: ConnectOne
    secrets: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # what its arguments may name on the disk
    bearer: "Bearer | None" = None
    offers: Callable[[str], bool] = lambda _: True  # whether the user has left a tool in
    foreign_secrets: Masker = field(default_factory=Masker)  # those of the other servers

    def keep_masking(self, mask: Masker) -> Masker:
        """Add each OAuth token to this masker, before the server has it and can quote it."""
        if self.bearer:
            self.bearer.maskers.append(mask)
        return mask


class Upstreams(NamedTuple):
    """All that is behind a proxy."""

    label: str
    identity: str
    connect: Connect
    servers: Mapping[str, Upstream]

    @classmethod
    def only(cls, server: Upstream) -> "Upstreams":
        return cls(server.label, server.identity, server.connect, {ONLY: server})


def command_upstream(
    command: Sequence[str], name: str | None, environment: Mapping[str, str], cwd: str | None = None
) -> Upstream:
    whole = located(command, "The server's command", Path(cwd or ""), environment)
    connect = partial(StdioUpstream.start, whole, environment, cwd)
    secrets = [*command_secrets(command), *environment_secrets(environment)]
    now, earlier = (identity(name), identity(name)) if name else identities(command)
    words = filter(None, (word.rpartition("=")[2] for word in command[1:]))
    paths = [word if word.startswith("~") else str(Path(cwd or "", word)) for word in words]
    return Upstream(name or Path(command[0]).name, now, earlier, connect, secrets, paths)


def url_upstream(
    url: str,
    name: str | None,
    headers: Mapping[str, str],
    key: str = "--url",
    login: str = "`sakshi login` with its URL",
    oauth: "WrittenOAuth | None" = None,
) -> Upstream:
    """`login` is the command to suggest. A server that is given other credentials gets no token."""
    from sakshi.adapters.proxy.bearer import Bearer
    from sakshi.adapters.proxy.upstream_http import HttpUpstream
    from sakshi.adapters.targets.http_client import checked_url, host_of

    parsed = checked_url(url, key)
    has_own = "authorization" in headers or parsed.user or parsed.password
    bearer = None if has_own else Bearer(str(parsed), oauth, login)
    connect = partial(HttpUpstream.start, parsed, headers, bearer)
    # A short part of a path is seldom secret, and masking it would garble the record.
    secrets = [part for part in url_secrets(str(parsed)) if len(part) >= 8]
    secrets += *header_secrets(headers), *environment_secrets({"--url": url})
    # A query or a password is often a token, and pins must outlast its renewal.
    place = {"url": f"{parsed.scheme}://{host_of(parsed)}{parsed.path}"}
    pinned_as = identity(name or place)
    return Upstream(name or host_of(parsed), pinned_as, pinned_as, connect, secrets, bearer=bearer)


def headers_from_flags(given: Sequence[str]) -> dict[str, str]:
    return dict(map(_header, given))


def _header(given: str) -> tuple[str, str]:
    name, _, variable = given.partition("=")
    if not TOKEN.fullmatch(name) or not variable:
        raise UsageError("--header takes NAME=VARIABLE, such as Authorization=MCP_AUTH.")
    return name.lower(), from_environment(variable, f"--header {name}")
