"""A program as a target. Each request starts it, with the prompt on its standard input."""

import asyncio
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any
from uuid import uuid4

from sakshi.adapters.system.credentials import command_secrets, environment_secrets
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.system.programs import located, stop, words_of
from sakshi.adapters.targets.answers import AnswerReader
from sakshi.adapters.targets.causes import logs_a_fault
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.envelope import envelope_of
from sakshi.adapters.targets.http_body import MAX_BODY
from sakshi.adapters.targets.http_client import Received
from sakshi.adapters.targets.placeholders import (
    CONVERSATION,
    check_names,
    conversation_values,
    fill,
    names_in,
    secret_values,
    template_traits,
)
from sakshi.adapters.targets.stopping import interruptible
from sakshi.adapters.targets.target import Answered, Ask, CallFailed
from sakshi.pipeline.content import Request
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.chat_completions import chat_messages
from sakshi.pipeline.formats.responses.charsets import text_of


class CommandTarget:
    def __init__(
        self, config: TargetConfig, environ: Mapping[str, str], test_secrets: Sequence[str]
    ) -> None:
        self._config, self._environ, self._reader = config, dict(environ), AnswerReader(config)
        self._folder = Path(config.folder or ".").resolve()
        self._is_noisy: bool | None = None
        self._command = _checked(config.command, self._folder, environ)
        self._input = "{{prompt}}" if config.body is None else config.body
        self._values = secret_values(config, self._input, environ, "target")
        check_names(self._input, {*self._values, "uuid", *CONVERSATION}, "target.body")
        self._used = set(names_in(self._input))
        known = [*self._values.values(), *command_secrets(self._command)]
        known += environment_secrets(environ)  # it has them all
        self._mask = Masker(known, test_secrets)
        files = (Path(word).name for word in self._command[1:] if _is_file(self._folder / word))
        name = self._mask(next(files, Path(self._command[0]).name))
        self.traits = template_traits(config, self._used, name)

    def conversation(self) -> Ask:
        values = self._values | {"uuid": str(uuid4())}
        return lambda preamble, request: self._ask(values, preamble, request)

    async def close(self) -> None:
        pass

    async def _ask(self, values: dict[str, Any], preamble: bytes, request: Request) -> Answered:
        messages = chat_messages(preamble, request)
        said = conversation_values(messages, self._used, request.sampling.max_tokens)
        given = fill(self._input, values | said)
        text = given if isinstance(given, str) else json.dumps(given) + "\n"
        received = await self._run(text.encode(errors="replace"))
        try:
            if received.broke and not received.text:
                raise received.broke
            # A program writes as it goes, so what came before it failed is graded as cut off.
            output = received._replace(broke=None)
            read = self._reader.read_output(output, messages, said, self._mask)
            # One that it logged at the start too, as for its telemetry, says nothing of this reply.
            is_down = any(logs_a_fault(text) for _, text in received.seen)
            if self._is_noisy is None:
                self._is_noisy = is_down
            is_cut = received.broke or (is_down and not self._is_noisy)
            return read._replace(finish="length") if is_cut else read
        except CallFailed as failure:
            cause = received.broke or failure
            cause.envelope = envelope_of(received.everything(), self._mask)
            raise cause from None

    async def _run(self, given: bytes) -> Received:
        try:
            process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self._folder,
                env=self._environ,
                start_new_session=True,
            )
        except OSError as error:
            raise CallFailed("rejected", f"The command cannot start: {error.strerror}.") from None
        assert process.stdin and process.stdout and process.stderr
        out, err, broke = bytearray(), bytearray(), None
        process.stdin.write(given)
        process.stdin.close()
        pipes = asyncio.gather(
            _read(process.stdout, out, process), _read(process.stderr, err, process)
        )
        try:
            with interruptible():
                await asyncio.wait_for(asyncio.shield(pipes), self._config.timeout_s)
                await asyncio.wait_for(process.wait(), self._config.timeout_s)
        except CallFailed as interruption:
            broke = interruption
        except TimeoutError:
            late = f"The command did not end in {self._config.timeout_s:g} s. Raise timeout_s."
            broke = CallFailed("timeout", late)
        finally:
            stop(process)
            # A child that left its group may hold a pipe open.
            with suppress(TimeoutError, CallFailed), interruptible():
                await asyncio.wait_for(asyncio.gather(pipes, process.wait()), 1)
        logged = text_of(bytes(err), "")
        if max(len(out), len(err)) > MAX_BODY:
            broke = CallFailed("malformed", f"The command wrote over {MAX_BODY >> 20} MiB.")
        elif process.returncode and not broke:
            last = self._mask(logged).strip().rpartition("\n")[2][-300:] or "nothing"
            broke = CallFailed("server_error", f"The command exited {process.returncode}: {last}")
        text = text_of(bytes(out), "")
        seen = (("standard error", logged),)
        return Received(200, {}, text if text.startswith("data:") else text.strip(), seen, broke)


async def _read(
    pipe: asyncio.StreamReader, data: bytearray, process: asyncio.subprocess.Process
) -> None:
    while chunk := await pipe.read(1 << 16):
        if len(data) > MAX_BODY:
            stop(process)
        else:
            data += chunk


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (it never raises)


def _checked(command: Sequence[str], folder: Path, environ: Mapping[str, str]) -> list[str]:
    words = words_of(command, "target.command")
    if any(names_in(words)):  # an attack there could be taken for an option, or run by a shell
        raise UsageError("target.command takes no placeholders. The prompt goes to standard input.")
    if not folder.is_dir():
        raise UsageError(f"target.folder: {folder} is not a folder.")
    return located(words, "target.command", folder, environ)
