"""Telling a run whose proxy has died from one whose proxy is only quiet.

A proxy holds a lock, which the system releases however the process ends. Its marker appears only
once it has the lock, so whoever finds a marker and can take the lock has found an orphan.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sakshi.adapters.agent.recording import close_agent_run
from sakshi.adapters.cli.output import note
from sakshi.adapters.home import home_folder
from sakshi.adapters.recorder import Recorder
from sakshi.adapters.sources import read_own
from sakshi.pipeline.errors import SakshiError
from sakshi.pipeline.events import RunInterrupted


@contextmanager
def alive(recorder: Recorder) -> Iterator[None]:
    folder = home_folder() / "proxies"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    marker = folder / f"{recorder.life.id.hex()}.open"
    with _holding(marker):
        marker.touch()
        _close_orphans(folder, marker, recorder)
        try:
            yield
        finally:
            if _is_stored_whole(recorder):  # otherwise the next proxy closes it
                marker.unlink(missing_ok=True)


def _is_stored_whole(recorder: Recorder) -> bool:
    stored = recorder.store.head(recorder.life.id)
    return recorder.run.closed and stored is not None and stored[1] == recorder.run.chain.size


@contextmanager
def _holding(marker: Path) -> Iterator[None]:
    lock = marker.with_suffix(".lock")
    try:
        with FileLock(lock, blocking=False):
            yield
    finally:
        if not marker.exists():
            with suppress(OSError):
                lock.unlink()


def _close_orphans(folder: Path, own_marker: Path, own: Recorder) -> None:
    for marker in set(folder.glob("[0-9a-f]" * 64 + ".open")) - {own_marker}:
        run = bytes.fromhex(marker.stem)
        try:
            if own.store.head(run) is None:  # it belongs to another store
                continue
            with _holding(marker):
                recorder = Recorder(own.store, own.key, read_own(own.store, run).run)
                if not recorder.run.closed:
                    recorder.append(RunInterrupted())
                    close_agent_run(recorder)
                    note(f"sakshi: closed {marker.stem[:12]}, whose proxy had died.")
                marker.unlink(missing_ok=True)
        except Timeout:
            continue
        except SakshiError as error:
            note(f"sakshi: cannot close {marker.stem[:12]}, whose proxy died. {error}")
