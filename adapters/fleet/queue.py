"""The queue is procrastinate's. Beside it, the table `work` has each job's input and outcome.

procrastinate's own worker loop ends when the database restarts, and would let a worker that only
seemed dead finish a job that another now holds. So its job manager is driven from here, and each
change is made in a transaction that first proves the job is still on the same attempt.
"""

from asyncio import run
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from procrastinate import jobs
from procrastinate.manager import JobManager
from procrastinate.schema import SchemaManager

from sakshi.adapters.fleet.connector import Connector
from sakshi.adapters.fleet.jobs import (
    MAX_INPUT,
    HaltedError,
    Input,
    JobOutcome,
    JobState,
    Status,
    receipt_run,
)
from sakshi.adapters.storage.database import Database
from sakshi.adapters.storage.encryption import Cipher, Key
from sakshi.adapters.storage.postgres_schema import JOB_KEYS, QUEUE_FORMAT, WORK
from sakshi.adapters.storage.postgres_upgrade import upgrade
from sakshi.pipeline.errors import StoreError, UsageError

MOST_LOSSES = 5  # a job that kills its worker must not take the whole fleet with it
_FORGOTTEN_AFTER_S = 3600
_NO_ARGUMENTS: Any = "{}"  # as JSON text, which PostgreSQL casts
_ENDINGS: dict[str, JobState] = {"todo": "waiting", "doing": "running", "succeeded": "done"}
_CANCELLED = JobOutcome(exit_code=3, summary="It was cancelled.")
_HELD = """
SELECT abort_requested FROM procrastinate_jobs WHERE id = %s AND status = 'doing' AND attempts = %s
"""
_STATUS = """
SELECT id, task_name, name, queue_name, status::text, attempts, run, outcome
FROM procrastinate_jobs JOIN work ON job = id
"""
_UNFINISHED = """
SELECT FROM procrastinate_jobs WHERE status IN ('todo', 'doing') AND {} LIMIT 1
"""
_INPUT = "SELECT input, secret, run FROM work LEFT JOIN keys USING (job) WHERE job = %s"
_END = """
WITH destroyed AS (DELETE FROM keys WHERE job = %(job)s)
UPDATE work SET input = NULL, outcome = %(outcome)b WHERE job = %(job)s
"""
_CLEAR = """
WITH gone AS (DELETE FROM procrastinate_jobs WHERE status NOT IN ('todo', 'doing') RETURNING id)
SELECT count(*) FROM gone
"""


class ClaimedJob(NamedTuple):
    job: jobs.Job
    input: bytes | None
    run: bytes | None  # the scan that an earlier attempt began


class Queue:
    def __init__(self, database: Database) -> None:
        self.database, self._manager = database, JobManager(Connector(database))
        upgrade(database)
        if not database.run(
            "open", lambda db: database.format_of(db, "sakshi_queue", QUEUE_FORMAT)
        ):
            schema = database.storable(SchemaManager.get_schema())  # its comments are not ASCII
            database.create("sakshi_queue", QUEUE_FORMAT, schema + WORK + JOB_KEYS)

    def submit(self, queue: str, named: Iterable[tuple[str, Input]]) -> list[int]:
        """All of them, or none."""
        numbers = []
        with self.database.transaction():
            for name, given in named:
                if len(data := msgspec.json.encode(given)) > MAX_INPUT:
                    raise UsageError(f"{name} is over the {MAX_INPUT >> 20} MiB that a job holds.")
                job = jobs.Job(
                    queue=queue,
                    task_name=str(given.__struct_config__.tag),
                    task_kwargs=_NO_ARGUMENTS,
                    lock=None,
                    queueing_lock=None,
                )
                numbers.append(run(self._manager.defer_job_async(job)).id or 0)
                secret = Key.new().secret
                self.database.rows("INSERT INTO keys VALUES (%s, %b)", (numbers[-1], secret))
                stored = Cipher(secret).encrypt(data)
                row = numbers[-1], self.database.storable(name), stored, receipt_run(given)
                self.database.rows("INSERT INTO work VALUES (%s, %s, %b, %b)", row)
        return numbers

    def statuses(self, numbers: Sequence[int] = ()) -> list[Status]:
        """Of these jobs, or of all."""
        chosen, values = ("WHERE id = ANY(%s::bigint[])", [list(numbers)]) if numbers else ("", [])
        rows = self.database.rows(f"{_STATUS} {chosen} ORDER BY id", values)
        found = [_status(*row) for row in rows]
        for number in sorted(set(numbers) - {status.id for status in found}):
            raise UsageError(f"There is no job {number}. `sakshi jobs list` lists the jobs.")
        return found

    def outcome(self, number: int) -> JobOutcome | None:
        rows = self.database.rows("SELECT outcome FROM work WHERE job = %s", [number])
        return _outcome(rows[0][0]) if rows else None

    def any_unfinished(self, numbers: Sequence[int]) -> bool:
        return bool(self.database.rows(_UNFINISHED.format("id = ANY(%s::bigint[])"), [numbers]))

    def is_idle(self, queues: Sequence[str]) -> bool:
        return not self.database.rows(_UNFINISHED.format("queue_name = ANY(%s)"), [list(queues)])

    def cancel(self, number: int) -> None:
        """A running job is only asked to stop."""
        with self.database.transaction():
            asked = run(self._manager.cancel_job_by_id_async(number, abort=True))
            if asked and self.statuses([number])[0].ended:
                self._keep(number, _CANCELLED)

    def clear(self) -> int:
        """Delete the jobs that have ended, and count them."""
        return int(self.database.rows(_CLEAR)[0][0])

    def join(self) -> int:
        run(self._manager.prune_stalled_workers(_FORGOTTEN_AFTER_S))
        return run(self._manager.register_worker())

    def leave(self, worker: int) -> None:
        """Any job that it still holds then counts as lost."""
        run(self._manager.unregister_worker(worker))

    def beat(self, worker: int) -> None:
        run(self._manager.update_heartbeat(worker))

    def take(self, worker: int, queues: Sequence[str]) -> ClaimedJob | None:
        with self.database.transaction():  # so that a lost answer is an error, and no second take
            if (job := run(self._manager.fetch_job(list(queues), worker))) is None:
                return None
            [(stored, secret, run_id)] = self.database.rows(_INPUT, [job.id]) or [(None,) * 3]
        given = (Cipher(secret).decrypt(stored) or b"") if stored and secret else None
        return ClaimedJob(job, given, run_id)

    def is_wanted(self, job: jobs.Job) -> bool:
        """Whether it is still on this attempt, and not cancelled."""
        return self.database.rows(_HELD, (job.id, job.attempts)) == [(False,)]

    @contextmanager
    def holding(self, job: jobs.Job, *, wait: bool = True) -> Iterator[bool]:
        """A transaction during which nobody can take the job. Gives whether it is cancelled."""
        with self.database.transaction():
            locked = f"{_HELD} FOR NO KEY UPDATE {'' if wait else 'SKIP LOCKED'}"
            if not (rows := self.database.rows(locked, (job.id, job.attempts))):
                raise HaltedError
            yield rows[0][0]

    def bind(self, job: jobs.Job, run_id: bytes) -> None:
        """While holding the job, name its run."""
        self.database.rows("UPDATE work SET run = %b WHERE job = %s", (run_id, job.id))

    def finish(self, job: jobs.Job, outcome: JobOutcome, *, cancelled: bool = False) -> None:
        """While holding the job, end it."""
        ending = jobs.Status.FAILED if outcome.exit_code == 2 else jobs.Status.SUCCEEDED
        self._keep(job.id, outcome)
        run(self._manager.finish_job(job, jobs.Status.ABORTED if cancelled else ending, False))

    def give_back(self, job: jobs.Job, *, lost: bool = False) -> None:
        with self.holding(job, wait=not lost) as cancelled:
            counted = "UPDATE work SET losses = losses + %s WHERE job = %s RETURNING losses"
            losses = self.database.rows(counted, (int(lost), job.id))
            if cancelled:
                self.finish(job, _CANCELLED, cancelled=True)
            elif losses >= [(MOST_LOSSES,)]:
                summary = f"{MOST_LOSSES} workers were lost on this job. Their logs may say why."
                self.finish(job, JobOutcome(exit_code=2, summary=summary))
            else:
                now = self.database.rows("SELECT now()")[0][0]  # our clock may be ahead
                run(self._manager.retry_job(job, now))

    def lost_jobs(self, patience: float) -> Iterable[jobs.Job]:
        """Those whose worker has left, or has been silent for this many seconds."""
        return run(self._manager.get_stalled_jobs(seconds_since_heartbeat=patience))

    def _keep(self, number: int | None, outcome: JobOutcome) -> None:
        self.database.rows(_END, {"job": number, "outcome": msgspec.json.encode(outcome)})


def _outcome(data: bytes | None) -> JobOutcome | None:
    try:
        return msgspec.json.decode(data, type=JobOutcome) if data else None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise StoreError("A job's outcome is damaged. `sakshi jobs clear` deletes it.") from None


def _status(
    number: int,
    task: str,
    name: str,
    queue: str,
    status: str,
    attempts: int,
    run_id: bytes | None,
    stored: bytes | None,
) -> Status:
    outcome = _outcome(stored)
    return Status(
        id=number,
        kind=task.partition("/")[0],
        name=name,
        queue=queue,
        state="error" if status == "failed" else _ENDINGS.get(status, "cancelled"),
        attempts=attempts + (status == "doing"),
        run=run_id.hex() if run_id else None,
        exit_code=outcome.exit_code if outcome else None,
        summary=outcome.summary if outcome else "",
        verdict=outcome.verdict if outcome else None,
    )
