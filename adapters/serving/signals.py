"""The signals that ask a server to stop."""

import asyncio
import signal
from collections.abc import Callable

_STOPPING = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


def on_stop_signal(stop: Callable[[int], None]) -> None:
    """Have the running loop call `stop` with each such signal's number."""
    loop = asyncio.get_running_loop()
    for number in _STOPPING:
        if signal.getsignal(number) == signal.SIG_IGN and number.name == "SIGHUP":
            continue  # as under nohup
        try:
            loop.add_signal_handler(number, stop, int(number))
        except NotImplementedError:
            signal.signal(number, lambda caught, _: loop.call_soon_threadsafe(stop, caught))


class Stop(asyncio.Event):
    """Set by a server, or by the first signal that asks it to stop."""

    exit_code = 0  # as a shell gives it for that signal

    def on_signal(self, number: int) -> None:
        self.exit_code = self.exit_code or 128 + number
        self.set()
