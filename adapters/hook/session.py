"""One session of a coding agent: its prompts, calls and results, as one run."""

import os
from pathlib import Path
from threading import Condition

from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import LoadedPolicy, make_policy
from sakshi.adapters.hook.channel import PASS, HookReply, Request
from sakshi.adapters.hook.history import History, told_again
from sakshi.adapters.hook.host_hook import HostHook, with_session_counts
from sakshi.adapters.hook.session_runs import SessionRuns
from sakshi.adapters.hook.tool_names import check_spelling
from sakshi.adapters.system.files import read_bytes
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.hooks import HOSTS
from sakshi.pipeline.replay import RunState

CONTINUES = "sakshi: this run continues another"


class Session:
    """Hold `turn` to call a method. A call that waits for a person lets go of it meanwhile."""

    def __init__(self, request: Request, turn: Condition) -> None:
        self._request, self._turn = request, turn
        self._name, self._project = request.session_name, Path(request.project)
        self._runs, self._history = SessionRuns(self._name), History(Path(request.policy).name)
        self._loaded: tuple[bytes, LoadedPolicy] | None = None
        self._run = self._runs.take_up(self._history.watch)
        if self._run:
            self._run.recorder.watch = self._history.watch
            self._runs.touch()

    @property
    def is_open(self) -> bool:
        return self._run is not None

    def handle(self, request: Request) -> HookReply:
        event = request.event
        if self._run is None and event.kind in ("end", "result"):
            return PASS
        if self._run and event.kind == "end":
            self._run.close()
            self._run = None
            self._runs.note_closed()
            return PASS
        policy = self._policy(is_needed=event.kind != "result")
        run = self._run = self._run or self._begin(policy)
        hook, reply = self._hook(run, policy, request._replace(project=self._request.project)), PASS
        if event.kind == "call":
            reply = hook.before_call()
        elif event.kind == "result":
            hook.after_call()
        elif event.kind == "prompt":
            hook.on_prompt()
        run.recorder.commit()
        return reply

    def let_go(self) -> None:
        """Leave the run open, for the session's next server."""
        if run := self._run:
            try:
                run.recorder.commit(sync=True)
                self._runs.touch()
            finally:
                self._run = None
                run.recorder.release()

    def close_abandoned(self) -> None:
        self._runs.close_abandoned()

    def _policy(self, *, is_needed: bool) -> LoadedPolicy:
        """The policy as the file now has it. Unless that `is_needed`, the last one will do."""
        if self._loaded and not is_needed:
            return self._loaded[1]
        path = Path(self._request.policy)
        if path.exists() and not path.is_file():
            raise UsageError(f"The policy {path} is not a file.")
        written = read_bytes(path, "policy")
        if self._loaded and self._loaded[0] == written:
            return self._loaded[1]
        os.chdir(self._project)
        policy = make_policy(path, enforced=not self._request.watch)
        is_edited = self._run and policy.event != self._history.policy
        if is_edited and self._history.has_named_policy and policy.event.enforced:
            raise UsageError(
                f"The policy {path} has changed, and a call of this session has named that file, "
                "so the agent may have edited it. Read it, then leave the session and resume it."
            )
        check_spelling(policy)
        policy = with_session_counts(policy, self._name)
        self._loaded = written, policy
        return policy

    def _begin(self, policy: LoadedPolicy) -> Recording:
        run = self._runs.begin(f"{self._request.host} {self._request.event.session[:200]}")
        self._runs.earlier = self._earlier()
        self._history.start_afresh()
        run.recorder.watch = self._history.watch
        try:
            hook = self._hook(run, policy, self._request)
            if self._runs.last:
                run.step(CONTINUES, {"run": self._runs.last.hex()})
                self._tell_again(run, hook)
            run.sync()
            self._runs.note_open(run)
        except BaseException:
            run.close()
            raise
        return run

    def _tell_again(self, run: Recording, hook: HostHook) -> None:
        tracking = run.recorder.run.broker.tracking

        def watch(state: RunState) -> None:
            if said := told_again(state, tracking.passages):
                hook.tell(*said)

        if tracking.origins:
            self._runs.read_last(watch)

    def _hook(self, run: Recording, policy: LoadedPolicy, request: Request) -> HostHook:
        return HostHook(run, policy, request, self._history, self._earlier(), self._turn)

    def _earlier(self) -> frozenset[str]:
        """The tools that may have run, though this run counts no call to them.

        A host does not say what its user answered, so a call that it asked about is among them.
        """
        return self._runs.earlier.union(
            self._history.asked if HOSTS[self._request.host].can_ask else ()
        )
