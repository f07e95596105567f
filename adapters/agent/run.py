"""The run that an agent talks to. It is the same to the agent whether it records or replays."""

import os
import random
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from sakshi.adapters.agent.proposed_calls import ProposedCalls
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.system.masking import environment_masker
from sakshi.adapters.targets.target import Answered
from sakshi.pipeline.content import Request
from sakshi.pipeline.events.conversation import Speaker
from sakshi.pipeline.events.model import ModelDeclared
from sakshi.pipeline.events.tool import Veto

if TYPE_CHECKING:
    from sakshi.adapters.agent.questions import Approve
    from sakshi.pipeline.views.approvals import Approval

T = TypeVar("T")
Arguments = dict[str, Any]
CURRENT: "ContextVar[Run | None]" = ContextVar("run", default=None)  # of the innermost `with` block
# The steps that note when a waiting call's caller left it with an exception, and came back to it.
PAUSED, CONTINUED = "sakshi: a waiting call was paused", "sakshi: a waiting call was continued"
JOB = "sakshi: the job"  # the step that holds a hash of a run's `resume` key


class ToolGate(Protocol):
    """Tool calls under one policy. `execute` gets the arguments as they were checked."""

    def tell(self, speaker: Speaker, text: str) -> None:
        """Record words that the model is given, so that a value's origin can be checked."""

    def call(
        self,
        tool: str,
        arguments: Arguments,
        execute: Callable[[Arguments], T],
        veto: Veto | None = None,
    ) -> T: ...

    async def acall(
        self,
        tool: str,
        arguments: Arguments,
        execute: Callable[[Arguments], Awaitable[T]],
        veto: Veto | None = None,
    ) -> T: ...


class ModelRecorder(Protocol):
    """Calls to one model. A provider's error may quote a credential among the call's `settings`."""

    def call(
        self, request: Request, execute: Callable[[], Answered], settings: object = None
    ) -> Answered: ...

    async def acall(
        self, request: Request, execute: Callable[[], Awaitable[Answered]], settings: object = None
    ) -> Answered: ...


class Run(ABC):
    """An agent's run, from `sakshi.record` or `sakshi.replay`. Threads and tasks may share it."""

    id: str
    replaying: bool

    def __init__(self) -> None:
        self.types: dict[str, type] = {}  # the classes that a replay may rebuild, by name
        self.mask = environment_masker()  # keeps credentials out of all that is recorded
        self.tool_names: set[str] = set()  # real tools, whose names may be recorded in clear
        self.proposed = ProposedCalls()
        self._outer: Run | None = None

    @abstractmethod
    def gate(
        self,
        policy: LoadedPolicy,
        *,
        cleartext: bool = False,
        conversation: str | None = None,
        approve: "Approve | None" = None,
        earlier: frozenset[str] = frozenset(),
    ) -> ToolGate:
        """Gates that name the same `conversation` share its origins and order rules.

        `earlier` names the tools that the conversation called before this run.
        """

    @property
    @abstractmethod
    def approvals(self) -> "tuple[Approval, ...]":
        """How each wait for a person ended, and who answered. A replay gives the whole run's."""

    @abstractmethod
    def model_recorder(self, declared: ModelDeclared) -> ModelRecorder: ...

    @abstractmethod
    def entropy(self, source: str, draw: Callable[[], T]) -> T:
        """Record what `draw` returns. A replay returns that again, and does not call it."""

    @abstractmethod
    def step(self, name: str, state: Any = None) -> None:
        """Record a checkpoint of the agent's own state. A replay checks that it is the same."""

    @abstractmethod
    def close(self) -> None:
        """End the run. Leaving its `with` block does this."""

    def random(self) -> float:
        return self.entropy("random", random.SystemRandom().random)

    def token_bytes(self, size: int = 32) -> bytes:
        return self.entropy(f"{size} bytes", lambda: os.urandom(size))

    def uuid(self) -> uuid.UUID:
        return self.entropy("uuid", uuid.uuid4)

    def time(self) -> float:
        return self.entropy("time", time.time)

    def now(self) -> datetime:
        return self.entropy("now", lambda: datetime.now(UTC))

    def __enter__(self) -> Self:
        self._outer = CURRENT.get()
        CURRENT.set(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._leave()
        self.close()

    def _leave(self) -> None:
        """A block may end in another context than it began in, where a token would not reset."""
        if CURRENT.get() is self:
            CURRENT.set(self._outer)
        self._outer = None
