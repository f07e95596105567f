"""Sealing a run whose process has died."""

from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.agent.recording import close_agent_run
from sakshi.adapters.recorder import Recorder, seal
from sakshi.adapters.upkeep.notes import read_notes
from sakshi.pipeline.events.ledger import LedgerOpened
from sakshi.pipeline.events.run import RunInterrupted
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.protocol import Store


def seal_interrupted(store: Store, key: SigningKey, run: Run) -> Run:
    """Take a state that `read_own` verified. If the run has moved on since, nothing is written.

    A scan stays open, so that it can be resumed.
    """
    recorder = Recorder(store, key, run)
    life = recorder.life
    if run.chain.size == 1 and life.id not in read_notes(store).opened:
        ledger.note(store, key, LedgerOpened(life.id, life.opened.kind, ()))  # it died before this
    if life.opened.kind != "scan":
        recorder.claim()
        close_agent_run(recorder, interrupted=True)
        return recorder.run
    if not (run.closed or isinstance(run.event, RunInterrupted)):
        recorder.append(RunInterrupted())
        recorder.commit()
    seal(store, key, recorder.run)
    return recorder.run
