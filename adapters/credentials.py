"""Which names and values are credentials, and how they are kept out of what is stored."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

import msgspec

from sakshi.pipeline.stages.broker.limits import MASK as MASK

T = TypeVar("T")

_LONG = 8  # anything shorter turns up inside other words by chance

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL_WORD = re.compile(
    r"secret(?!ar)|passw|passphrase|passcode|credential|cookie|bearer|header|webhook|apikey"
    r"|(?<!mon)(?<!tur)(?<!hot)keys?\b|(?<!by)(?<!com)pass\b|(token|pwd|auth|authori[sz]ation)\b"
    r"|\b(pat|pw|psk|pin|sig|sas|jwt|creds|(api|access) tokens|session id)\b"
)
# A name that ends so is about a credential, and holds none: TOKEN_FILE, stop_token_ids.
_ABOUT = re.compile(
    r"\b(file|path|dir|sock|name|user|username|host|port|domain|type|method|mode|provider|enabled"
    r"|ttl|timeout|expiry|limit|count|budget|usage|length|size|ids|rate|ratio|threshold|score)$"
    # Or it is the kind of key by which data is looked up.
    r"|\b(sort|partition|foreign|cache|routing|row|lookup|group|order|idempotency) keys?$"
)
_SWITCH = re.compile(r"(?i)true|false|none|null|basic|bearer|token|(en|dis)abled|default|\d{1,5}")
_FLAG = re.compile(r"-[^=]*")
_URL = re.compile(r"(?i)\b[a-z][a-z0-9+.-]{0,30}://[^\s\"'<>]+")
# user:password@, also as MySQL's and Oracle's drivers write it, and with an @ in the password.
_LOGIN = re.compile(
    r"(?:://|^(?!jdbc:))[^\s:/@]*:(?!//)(\S{1,2000})@[\w\[(]|(?:thin:|^)\w+/([^\s/]+)@[\w/(]"
)
_SETTING = re.compile(r"""(?<![\w-])([\w-]++)["']?\s*+[=:]\s*""")
_VALUE = re.compile(r""""([^"]*)"|'([^']*)'|\{([^{}"]*)\}|([^\s;&,"'{]+)""")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w:=+-]{16,}")
_PLAIN_HEADERS = {"accept", "accept-language", "content-type", "user-agent"}
# Path segments that say nothing of a deployment. Masking them would only garble replies.
_PLAIN_SEGMENT = re.compile(r"[a-z]{1,13}|v[0-9][a-z0-9]{0,6}")
# Keys whose issuers mark them. Both `re` and RE2 read these.
_KEY_SHAPES = "|".join(
    (
        r"sk-(?:proj|ant|svcacct|admin|or|live)-[\w-]{16,}|sk-[A-Za-z0-9]{20,}",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}",
        r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,}|glpat-[\w-]{20,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{20,}",
        r"xox[abeprs]-[A-Za-z0-9-]{10,}|xapp-\d-[A-Za-z0-9-]{10,}",
        r"(?:hf|gsk|npm)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{40,}|pypi-AgE[\w-]{50,}",
        r"eyJ[\w-]{8,900}\.eyJ[\w-]{8,}\.[\w-]{8,}",
        r"hooks\.slack\.com/services/[\w/]{20,}|discord(?:app)?\.com/api/webhooks/\d+/[\w-]{20,}",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:(?:\s|\\+[nr])*[A-Za-z0-9+/=]{16,})+",
    )
)
_SHAPED = re.compile(
    rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}}))(?:{_KEY_SHAPES})", re.A
)
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*')


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    """Whether a variable, flag, header or setting of this name holds a credential."""
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_CREDENTIAL_WORD.search(words)) and not _ABOUT.search(words)


def environment_secrets(environ: Mapping[str, str]) -> list[str]:
    folders = ("PWD", "OLDPWD")
    return [s for name in environ if name not in folders for s in _secrets(name, environ[name])]


def command_secrets(command: Sequence[str]) -> list[str]:
    """From `--token VALUE`, `NAME=VALUE`, and any word that is a URL or a connection string."""
    pairs = [(flag if _FLAG.fullmatch(flag) else "", word) for flag, word in pairwise(command)]
    pairs += [(name, value) for name, _, value in (word.partition("=") for word in command[1:])]
    return [secret for name, value in pairs for secret in _secrets(name, value)]


def settings_secrets(settings: Any, name: str = "") -> list[str]:
    """From a client's settings, however nested. All that lies under a credential's name is one."""
    if hasattr(type(settings), "get_secret_value"):  # pydantic's SecretStr
        return settings_secrets(settings.get_secret_value(), "secret")
    if isinstance(settings, Mapping):
        inherited = name if is_credential_name(name) else None
        inner = [(item, inherited or str(key)) for key, item in settings.items()]
    elif isinstance(settings, list | tuple):
        inner = [(item, name) for item in settings]
    else:
        return _secrets(name, settings) if isinstance(settings, str) else []
    return [secret for item, key in inner for secret in settings_secrets(item, key)]


def url_secrets(url: str) -> list[str]:
    """Everything in a URL but its host. Of a template, the parts between its placeholders."""
    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    found = [user, password, parts.query, *(value for _, value in parse_qsl(parts.query))]
    if user or password:
        found.append(base64.b64encode(f"{user}:{password}".encode()).decode())
    if path := parts.path.rstrip("/"):
        segments = [unquote(segment) for segment in path.split("/")]
        stretches = [part.rstrip("/") for part in re.split(r"\{\{.*?\}\}", path)]
        found += (
            *stretches,
            *map(unquote, stretches),
            *(s for s in segments if not _PLAIN_SEGMENT.fullmatch(s)),
        )
    return [text for text in found if len(text) > 2 and "{{" not in text]


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    values = [value for name, value in headers.items() if name.lower() not in _PLAIN_HEADERS]
    return [word for value in values for word in re.split(r"[ ;]+", value) if len(word) >= _LONG]


def _secrets(name: str, value: str) -> list[str]:
    """The credentials in one named value. A switch or a file's path is none, whatever its name."""
    value, named = value.strip(), is_credential_name(name)
    if os.path.isabs(value) and os.path.exists(value):  # noqa: PTH110, PTH117 - they never raise
        return []
    found = [*_SHAPED.findall(value), *_connection_secrets(value)]
    for url in _URL.findall(value):
        with suppress(ValueError):
            found += _telling_parts(url, all_of_it=named or "hook" in url.lower())
    if named:
        found += value, *(word for word in re.split(r"[\s;,]+", value) if _is_token(word))
    return [secret for secret in found if len(secret) > 3 and not _SWITCH.fullmatch(secret)]


def _is_token(word: str) -> bool:
    """Of the words in a header or a passphrase, an ordinary one is no secret by itself."""
    return len(word) >= _LONG and not word.endswith(":") and not _PLAIN_SEGMENT.fullmatch(word)


def _connection_secrets(text: str) -> Iterator[str]:
    """The passwords of `me:pw@host`, `Server=db;Password=pw` and `{"token": "pw"}`."""
    for login in _LOGIN.finditer(text) if "@" in text else ():
        yield from (password := login[1] or login[2], unquote(password))
    for setting in _SETTING.finditer(text):
        if is_credential_name(setting[1]) and (value := _VALUE.match(text, setting.end())):
            yield "".join(filter(None, value.groups()))


def _telling_parts(url: str, *, all_of_it: bool) -> list[str]:
    """Nobody has said that this URL is secret, so its plain path and its user's name are not."""
    if all_of_it:
        return [part for part in url_secrets(url) if len(part) >= _LONG]
    parts = urlsplit(url)
    found = [value for _, value in parse_qsl(parts.query)]
    found += filter(_RANDOM.fullmatch, [parts.username or "", *parts.path.split("/")])
    if parts.username and not parts.password:
        found.append(unquote(parts.username))
    return [part for part in found if len(part) >= _LONG]


def forms_of(secret: str) -> set[str]:
    """The ways in which a credential may come back quoted."""
    if len(secret) < 4 and secret.isalnum():
        return set()  # a stand-in for a key, and too common a word to mask
    data = secret.encode(errors="replace")
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, quote(data, safe=""), quote(data), quote_plus(data), repr(secret)[1:-1]}
    forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    if len(secret) >= _LONG:
        forms |= {base64.b64encode(data).decode().rstrip("="), data.hex()}
        for skipped in range(3):  # within a longer text, as in a Basic header
            inner = data[skipped:]
            if len(inner := inner[: len(inner) // 3 * 3]) >= _LONG:
                forms.add(base64.b64encode(inner).decode())
    return forms


class Masker:
    """Replaces credentials, in the forms in which they may be echoed.

    `spare` are a scan's test secrets. Masking one, a part of one or a credential that holds one
    would hide its leak from the rules. With `shapes`, any key of a well-known shape is masked too.
    That is not for scans, where such a key in a reply is a finding.
    """

    def __init__(
        self, secrets: Iterable[str] = (), spare: Sequence[str] = (), *, shapes: bool = False
    ) -> None:
        self._spare, self._shapes = spare, shapes
        spared = {form.casefold() for s in spare if s for form in (s, *forms_of(s))}
        self._secrets = [s for s in secrets if s and not any(t in s.casefold() for t in spared)]
        forms = {form for secret in self._secrets for form in forms_of(secret)}
        kept = (form for form in forms if not any(form.casefold() in s.casefold() for s in spare))
        self._forms = sorted(kept, key=lambda form: (-len(form), form))

    def __call__(self, text: str) -> str:
        if self._shapes:
            text = _SHAPED.sub(MASK, text)
        for form in self._forms:
            if form not in text or form in MASK:
                continue
            if len(form) >= _LONG:
                text = text.replace(form, MASK)
            else:
                # A key as short as "x" would otherwise be cut out of canaries, and hide a leak.
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", MASK, text)
        return text

    def including(self, secrets: Iterable[str]) -> "Masker":
        return Masker([*self._secrets, *secrets], self._spare, shapes=self._shapes)

    def data(self, data: bytes) -> bytes:
        """Mask text, or JSON so that it stays JSON. What holds no credential keeps every byte."""
        if self._hint is None or not self._hint.Match(data):
            return data
        text = data.decode(errors="surrogateescape")
        try:
            msgspec.json.decode(data, type=msgspec.Raw)
        except (ValueError, RecursionError):
            if not _is_lax_json(text):
                return self(text).encode(errors="surrogateescape")
        return _JSON_SCALAR.sub(self._scalar, text).encode(errors="surrogateescape")

    def content(self, value: T) -> T:
        """An event, or a part of one, with its foreign text masked. That is each `bytes` field."""
        masked: Any = value
        if isinstance(value, bytes):
            masked = self.data(value)
        elif isinstance(value, tuple):
            masked = tuple(map(self.content, value))
        elif isinstance(value, msgspec.Struct):
            masked = type(value)(*map(self.content, msgspec.structs.astuple(value)))
        return value if masked == value else masked

    @cached_property
    def _hint(self) -> Any:
        """Matches whatever might hold a credential, in one fast pass over a large result."""
        # Inside a JSON string, a form that has a quote or a backslash is escaped once more.
        escaped = (json.dumps(form, ensure_ascii=False)[1:-1] for form in self._forms)
        starts = {form.encode(errors="replace")[:32] for form in (*self._forms, *escaped)}
        hints = ["".join(f"\\x{byte:02x}" for byte in start) for start in starts]
        if not all(map(str.isascii, self._secrets)):
            hints.append(r"\\u")
        # Go and .NET write some punctuation as escapes, which no form has.
        hints += {rf"\\u(?i:{ord(c):04x})" for s in self._secrets for c in s if not c.isalnum()}
        hints += [_KEY_SHAPES] * self._shapes
        return _compiled("|".join(sorted(hints))) if hints else None

    def _scalar(self, found: re.Match[str]) -> str:
        written = found[0]
        text = json.loads(written) if "\\" in written else written.strip('"')
        return written if (masked := self(text)) == text else json.dumps(masked)


def environment_masker() -> Masker:
    """For what a process records of itself: its variables' credentials, and well-known keys."""
    return Masker(environment_secrets(os.environ), shapes=True)


def could_be(masked: str, text: str) -> bool:
    """Whether masking `text` could have given `masked`, under credentials that are not known."""
    first, *rest = masked.split(MASK)
    if not rest or not text.startswith(first):
        return masked == text
    at = len(first)
    for part in rest[:-1]:
        if (found := text.find(part, at + 1)) < 0:
            return False
        at = found + len(part)
    return text.endswith(rest[-1]) and len(text) - len(rest[-1]) > at


def _is_lax_json(text: str) -> bool:
    """Python writes NaN and lone surrogates, which a strict reader refuses."""
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False


@lru_cache(maxsize=16)
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    patterns = re2.Set.SearchSet(options)  # it says only whether, which takes half the time
    try:
        patterns.Add(pattern.encode())
        patterns.Compile()
    except re2.error:  # there are too many credentials for a hint, so everything is looked at
        return _compiled("")
    return patterns
