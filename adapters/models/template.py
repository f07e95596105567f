"""A model's chat template is untrusted code, so it runs in a process of its own."""

import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sakshi.pipeline.errors import ModelError, NoAnswerError

_WORKER = Path(__file__).with_name("template_worker.py")


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._template, self._busy = [source, dict(special_tokens)], threading.Lock()
        self.source = source
        self.spelled = "\n".join([source, *special_tokens.values()])
        """All the text that it has of its own."""
        self._start()  # now, so that it is ready by the time that the weights are

    def render(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        """The text of a prompt that asks for the next reply."""
        outcome, text = self._ask(messages, variables)
        if outcome == "invalid":
            raise ModelError(
                f"The model's chat template is not valid ({text}). Correct it, or use another."
            )
        if outcome == "refused":
            others = [message for message in messages if message.get("role") != "system"]
            if 0 < len(others) < len(messages) and self._ask(others, variables)[0] == "text":
                raise ModelError(
                    "The model's chat template takes no system message here. In a scan, set "
                    "target.accepts_system: false. Elsewhere, put its text in the first user "
                    f"message. (The template says: {text})"
                )
            raise ModelError(
                f"The model's chat template refuses these messages ({text}). "
                "Change their roles or order, or use another model."
            )
        return text

    def _ask(
        self, messages: Sequence[Mapping[str, Any]], variables: dict[str, Any]
    ) -> tuple[str, str]:
        question = json.dumps([*self._template, list(map(dict, messages)), variables])
        with self._busy:
            if not self.close.alive:
                self._start()
            assert self._worker.stdin and self._worker.stdout
            answer = b""
            try:
                with suppress(OSError):
                    self._worker.stdin.write(question.encode() + b"\n")
                    self._worker.stdin.flush()
                    answer = self._worker.stdout.readline()
            finally:
                if not answer.endswith(b"\n"):  # it was ended, or we were interrupted
                    self.close()
        if not self.close.alive:
            raise NoAnswerError(
                "The model's chat template takes too long or too much memory, or its process was "
                "ended. Try again, or use another model."
            )
        outcome, text = json.loads(answer)
        return outcome, text

    def _start(self) -> None:
        # Its own session keeps Ctrl-C from it. It ends when its input does.
        self._worker = subprocess.Popen(
            [sys.executable, "-P", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self.close = weakref.finalize(self, _end, self._worker)


def _end(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), worker:
        worker.kill()
