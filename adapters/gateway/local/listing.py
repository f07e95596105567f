"""The list of models, which has only the local one."""

from pathlib import PureWindowsPath

from sakshi.adapters.gateway.answers import JSON, RawAnswer
from sakshi.pipeline.formats.apis.values import Json, dump


def public_name(recorded: str) -> str:
    """A Hugging Face id is kept whole. Of a path, clients learn only the last part."""
    path = PureWindowsPath(recorded)  # which reads either kind of slash
    return path.name if path.anchor else recorded


def listing(name: str, path: str) -> RawAnswer:
    """With the members that OpenAI's clients want, and those that Anthropic's do."""
    body: Json = {"id": name, "object": "model", "created": 0, "owned_by": "sakshi"}
    body |= {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    if path.rstrip("/") == "/models":
        page = {"has_more": False, "first_id": name, "last_id": name}
        body = {"object": "list", "data": [body]} | page
    return RawAnswer(200, JSON, dump(body))
