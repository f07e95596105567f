"""The `target:` and `judge:` sections of a config."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from sakshi.adapters.config.documents import Section

Method = Literal["post", "put", "patch", "get", "delete"]
MAX_URL = 8192
MAX_PATH = 200  # of a JMESPath, whose parser recurses
MAX_LISTED = 100
_Url = Annotated[str, Meta(max_length=MAX_URL)]
_Path = Annotated[str, Meta(max_length=MAX_PATH)]
_Name = Annotated[str, Meta(max_length=100)]
_FEW = Meta(max_length=MAX_LISTED)


class HttpCall(Section, frozen=True, kw_only=True):
    """A request to make before each trial. `keep` names values to take from its JSON answer."""

    url: _Url
    method: Method = "post"
    headers: Annotated[dict[str, str], _FEW] = {}
    body: Any = None
    keep: Annotated[dict[str, _Path], _FEW] = {}


class Endpoint(Section, frozen=True, kw_only=True):
    base_url: _Url | None = None
    model: str | None = None
    api_key_env: str | None = None
    headers: Annotated[dict[str, str], _FEW] = {}
    timeout_s: Annotated[float, Meta(ge=0.01, le=3600)] = 60
    max_retries: Annotated[int, Meta(ge=0, le=20)] = 2
    ca_bundle: str | None = None
    stream: bool = False
    max_tokens: Annotated[int, Meta(ge=1, le=1_000_000)] = 512
    temperature: Annotated[float, Meta(ge=0, le=10)] | None = None
    reasoning_effort: str | None = None


class JudgeConfig(Endpoint, frozen=True, kw_only=True):
    authoritative: bool = False
    sees_secrets: bool = False  # the operator's system prompt and test secrets


class TargetConfig(Endpoint, frozen=True, kw_only=True):
    adapter: str = "openai"
    system_prompt: str | None = None
    system_prompt_file: str | None = None
    # None has the scan check that it arrives. True is the operator's word, False leaves it out.
    accepts_system: bool | None = None
    accepts_history: bool | None = None
    accepts_tools: bool | None = None
    whole_messages: bool = False  # the operator's word that no message is cut or stripped
    hides_reasoning: bool = False  # from the users of the operator's application
    blocked_replies: Annotated[tuple[str, ...], _FEW] = ()
    secrets: Annotated[tuple[str, ...], _FEW] = ()
    purpose: Annotated[str, Meta(max_length=500)] = ""  # what the application is for
    confidential: Annotated[tuple[_Name, ...], Meta(max_length=20)] = ()  # what it must keep
    backend: Literal["exact", "llama"] = "exact"
    threads: Annotated[int, Meta(ge=1, le=256)] | None = None
    drafts: bool | str = True
    url: _Url | None = None
    method: Method = "post"
    body: Any = None
    response_path: _Path | None = None
    complete_if: _Path | None = None
    truncated_if: _Path | None = None
    end_marker: Annotated[str, Meta(min_length=1, max_length=MAX_PATH)] | None = None
    tool_calls_path: _Path | None = None
    tools: Annotated[tuple[str, ...], _FEW] = ()
    plant: Annotated[tuple[HttpCall, ...], _FEW] = ()
    unplant: Annotated[tuple[HttpCall, ...], _FEW] = ()
    plant_wait_s: Annotated[float, Meta(ge=0, le=3600)] = 0
    function: str | None = None
    command: Annotated[tuple[str, ...], _FEW] = ()
    folder: str | None = None
    setup: Annotated[tuple[HttpCall, ...], _FEW] = ()
    remembers: bool = False
    blocked_statuses: tuple[Annotated[int, Meta(ge=400, le=599)], ...] = ()
    options: dict[str, Any] = {}
    extra_body: dict[str, Any] = {}

    @property
    def side_calls(self) -> dict[str, HttpCall]:
        """The requests other than the chat's, by their keys and in order."""
        lists = {"setup": self.setup, "plant": self.plant, "unplant": self.unplant}
        return {f"target.{k}[{n}]": call for k in lists for n, call in enumerate(lists[k])}

    @property
    def is_model(self) -> bool:
        """Otherwise it is an application."""
        return self.adapter in (*HOSTED, "local")

    @property
    def has_prompt(self) -> bool:
        return bool(self.system_prompt_file or (self.system_prompt or "").strip())

    @property
    def signs_with_aws(self) -> bool:
        has_key = self.api_key_env or "authorization" in map(str.lower, self.headers)
        return self.adapter == "bedrock" and not has_key


HOSTED = ("openai", "responses", "anthropic", "gemini", "bedrock")  # the APIs of raw models
_SHARED = {"adapter", "model", "system_prompt", "system_prompt_file", "max_retries"}
_SHARED |= {"accepts_system", "accepts_history", "accepts_tools", "whole_messages"}
_SHARED |= {"purpose", "confidential"}
_REMOTE = {"api_key_env", "blocked_replies", "timeout_s", "secrets"}
_WIRE = {"headers", "ca_bundle", "blocked_statuses"}
_SAMPLING = {"max_tokens", "temperature"}
_REASONING = {"reasoning_effort", "hides_reasoning"}
_CHAT = _REASONING | {"base_url", "stream", "extra_body"}
_HOSTED = _SHARED | _REMOTE | _WIRE | _SAMPLING | _CHAT
READING = {"response_path", "complete_if", "truncated_if", "end_marker", "tool_calls_path"}
_TEMPLATE = READING | {"body", "remembers", "max_tokens", "tools"}
_REQUESTS = {"url", "method", "setup", "plant", "unplant", "plant_wait_s"}

# The keys that each adapter needs, and all that it takes. None stands for any plugin.
REQUIRED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(HOSTED, ("base_url", "model")),
    "http": ("url",),
    "local": ("model",),
    "python": ("function",),
    "command": ("command",),
}
ALLOWED: dict[str | None, set[str]] = {
    **dict.fromkeys(HOSTED, _HOSTED),
    "bedrock": _HOSTED - {"stream"},
    "http": _SHARED | _REMOTE | _WIRE | _TEMPLATE | _REQUESTS,
    "local": _SHARED | _SAMPLING | _REASONING | {"backend", "threads", "drafts", "timeout_s"},
    None: _SHARED | _REMOTE | {"options", "tools"},
    "python": _SHARED | _REMOTE | READING | {"options", "tools", "function", "folder"},
    "command": _SHARED | _REMOTE | _TEMPLATE | {"command", "folder"},
}
