"""All the servers of a file, each kept from the others' credentials, and none the proxy itself."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from sakshi.adapters.config.mcp_servers import read_servers
from sakshi.adapters.proxy.identity import identity
from sakshi.adapters.proxy.multiplex.entries import Entry, filled_in, upstream_of
from sakshi.adapters.proxy.multiplex.multiplexer import Multiplexer
from sakshi.adapters.proxy.transports import Inbox, Server
from sakshi.adapters.proxy.upstream import Upstream, Upstreams
from sakshi.adapters.serving.children import inherited_environment
from sakshi.adapters.system.credentials import environment_secrets
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import UsageError

ANCESTORS = "SAKSHI_PROXY_ANCESTORS"  # the files of the proxies that a process runs under
# Variables that describe the machine, whichever entry names them.
_COMMON = re.compile(
    r"(?i)PATH(EXT)?|HOME|PWD|SHELL|TERM|LANG|LC_\w+|TZ|TE?MP(DIR)?|USER(NAME|PROFILE)?|LOGNAME"
    r"|(LOCAL)?APPDATA|SYSTEMROOT|PROGRAMFILES|XDG_\w+|(HTTPS?|ALL|NO)_PROXY"
)
_KEY_LENGTH = 16  # a shorter secret, such as the password `postgres`, may be an ordinary word
_WORD = re.compile(r"[A-Za-z][a-z]{0,14}[0-9]{0,2}|[0-9]{1,4}")
_SURELY_SECRET = re.compile(r"(?i)pass|secret|token|auth|api.?key")


def file_upstreams(
    path: Path, name: str | None, secret: Collection[str], is_own_url: Callable[[str], bool]
) -> Upstreams:
    """A server that cannot be started is reported, and stops start-up only if all are so."""
    file, own = read_servers(path), identity(str(path.resolve()))[:16]
    if own in (ancestors := os.environ.get(ANCESTORS, "").split()):
        raise UsageError(f"An entry of {path} starts a proxy for that same file. Remove the entry.")
    everyone = [filled_in(file, each) for each in file.servers]
    entries = [entry for entry in everyone if not _is_this_proxy(entry, path, is_own_url)]
    if len(entries) < len(everyone) and entries:
        note(
            f"sakshi: left out this proxy's own entry. A client that reads {path} also reaches the "
            "other servers there directly, with no policy. Move them to a file of their own."
        )
    inherited = inherited_environment(os.environ, secret) | {ANCESTORS: " ".join([*ancestors, own])}
    credentials = {key for key, value in inherited.items() if environment_secrets({key: value})}
    private = credentials.union(*(entry.variables for entry in entries))
    servers, faults = {}, []
    for entry in entries:
        try:
            if withheld := (entry.variables & os.environ.keys()) - inherited.keys():
                raise UsageError(f"It names {min(withheld)}, which is the proxy's own secret.")
            environment = _without(inherited, private - entry.variables)
            servers[entry.name] = upstream_of(entry, file, environment)
        except UsageError as error:
            faults.append(f"{entry.name}: {error}")
            servers[entry.name] = Upstream(entry.name, own, own, partial(_fail, str(error)))
    if len(faults) == len(entries):
        raise UsageError(f"{path} has no server that can be started. {' '.join(faults)}".rstrip())
    _keep_apart(entries, servers)
    whole = identity([name, {key: each.identity for key, each in servers.items()}])
    connect = partial(Multiplexer.start, list(servers.values()))
    return Upstreams(name or path.name, whole, connect, servers)


def _is_this_proxy(entry: Entry, path: Path, is_own_url: Callable[[str], bool]) -> bool:
    server = entry.server
    words = [word.removeprefix("--servers=") for word in server.args]
    if any(map(is_own_url, [server.url, *words])):
        return True
    if "proxy" not in words or not any(word.startswith("--servers") for word in server.args):
        return False
    for word in words:
        with suppress(OSError, ValueError, RuntimeError):
            if Path(server.cwd, Path(word).expanduser()).samefile(path):
                return True
    return False


def _without(environment: Mapping[str, str], private: set[str]) -> dict[str, str]:
    return {k: v for k, v in environment.items() if k not in private or _COMMON.fullmatch(k)}


def _keep_apart(entries: list[Entry], servers: Mapping[str, Upstream]) -> None:
    for entry in entries:
        servers[entry.name].secrets += filter(_is_long, entry.secrets)  # even if it cannot start
    keys = set().union(*(_keys(entry, servers[entry.name].secrets) for entry in entries))
    for server in servers.values():
        own = "\0".join(server.secrets)
        server.foreign_secrets = Masker(k for k in keys if k not in own)
        for other in servers.values():
            if other.bearer and not (server.bearer and server.bearer.url == other.bearer.url):
                other.keep_masking(server.foreign_secrets)


def _keys(entry: Entry, secrets: list[str]) -> set[str]:
    """Plain words, as in `PROJECT_KEY=web-platform`, count only if they are called a secret."""
    settings = (entry.server.env | entry.server.headers).items()
    passphrases = {value for name, value in settings if _SURELY_SECRET.search(name)}
    return {
        each for each in filter(_is_long, secrets) if each in passphrases or not _is_words(each)
    }


def _is_words(text: str) -> bool:
    words = re.split(r"[-_ ./=&]", text)
    return all(map(_WORD.fullmatch, words)) and any(map(str.isalpha, words))


def _is_long(secret: str) -> bool:
    return len(secret) >= _KEY_LENGTH and not secret.startswith("/")


async def _fail(why: str, inbox: Inbox) -> Server:
    raise UsageError(why)
