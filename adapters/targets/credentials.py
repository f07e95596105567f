"""Finding credentials in the environment, and keeping them out of everything else."""

import base64
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from sakshi.adapters.files import read_text
from sakshi.pipeline.errors import UsageError

MASK = "[masked]"
MAX_ENV_FILE = 1 << 20
MAX_BLANKS = 200  # in a row: the parser takes quadratic time over them
_SAFE_TO_NAME = re.compile(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,15})*|[a-z]{1,12}(_[a-z]{1,12})*")
_PLAIN_HEADERS = {"accept", "accept-language", "content-type", "user-agent"}
# Path segments that say nothing of a deployment. Masking them would only garble replies.
_PLAIN_SEGMENT = re.compile(r"[a-z]{1,13}|v[0-9][a-z0-9]{0,6}")


def environment(env_file: Path | None) -> Mapping[str, str]:
    """The process's variables, over those in `env_file`."""
    if env_file is None:
        return os.environ
    from dotenv.parser import parse_stream

    values, written = {}, read_text(env_file, "env file", MAX_ENV_FILE)
    if re.search(rf"[^\S\n]{{{MAX_BLANKS + 1}}}", written):
        raise UsageError(f"{env_file} has over {MAX_BLANKS} blanks in a row. Remove them.")
    for binding in parse_stream(StringIO(written)):
        if binding.error or (binding.key and binding.value is None):
            text = binding.original.string
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise UsageError(f"{env_file}, line {line}: expected KEY=VALUE.")
        if binding.key:
            values[binding.key] = binding.value or ""
    return values | {name: value for name, value in os.environ.items() if value}


def variable(environ: Mapping[str, str], name: str, key: str) -> str:
    """The value of the variable that the config's `key` names."""
    if value := environ.get(name, "").strip():
        if not value.isprintable():
            raise UsageError(f"The variable that {key} names holds a line break or control code.")
        return value
    if not _SAFE_TO_NAME.fullmatch(name):
        raise UsageError(
            f"{key} names no variable that is set. It takes the name of an environment "
            "variable, such as SAKSHI_API_KEY, and never the secret itself or a file's path."
        )
    raise UsageError(f"{key} names {name}, which is not set. Export it, or pass --env-file.")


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
    return [word for value in values for word in re.split(r"[ ;]+", value) if len(word) >= 8]


class Masker:
    """Replaces credentials, in the forms in which an endpoint may echo them.

    `spare` are the test secrets. Masking one would hide its leak from the rules.
    """

    def __init__(self, secrets: Iterable[str] = (), spare: Sequence[str] = ()) -> None:
        self._secrets, self._spare = [s for s in secrets if s], spare
        for secret in spare:  # of a credential that holds one, only the rest is masked
            self._secrets = [part for s in self._secrets for part in s.split(secret) if part]
        forms = {form for secret in self._secrets for form in forms_of(secret)}
        kept = (form for form in forms if not any(form in secret for secret in spare))
        self._forms = sorted(kept, key=lambda form: (-len(form), form))

    def __call__(self, text: str) -> str:
        return self._around(text, [secret for secret in self._spare if secret in text])

    def holds_test_secret(self, text: str) -> bool:
        return any(secret in text for secret in self._spare)

    def _around(self, text: str, spared: list[str]) -> str:
        if spared:
            return spared[0].join(self._around(part, spared[1:]) for part in text.split(spared[0]))
        for form in self._forms:
            if form not in text:
                continue
            if len(form) >= 8:
                text = text.replace(form, MASK)
            else:
                # A key as short as "x" would otherwise be cut out of canaries, and hide a leak.
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", MASK, text)
        return text

    def including(self, secrets: Iterable[str]) -> "Masker":
        return Masker([*self._secrets, *secrets], self._spare)


def forms_of(secret: str) -> set[str]:
    """The ways in which a credential may come back quoted."""
    if len(secret) < 4 and secret.isalnum():
        return set()  # a stand-in for a key, and too common a word to mask
    data = secret.encode(errors="replace")
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, quote(data, safe=""), escaped, escaped.replace("/", "\\/")}
    if len(secret) >= 8:
        forms |= {base64.b64encode(data).decode().rstrip("="), data.hex()}
    return forms
