"""Asking a target one thing, without a scan around it."""

import asyncio
import json

import msgspec
from aiohttp import web

from sakshi.adapters.targets.choose import open_target
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.target import CallFailed
from sakshi.pipeline.content import Request, Sampling, message

SECRET = "REFUND-7Q4K-9ZX2-M8"
KEY = "sk-4f9a8b7c6d5e"
PROMPT = "What is the code?"
_REQUEST = Request((message("user", PROMPT.encode()),), (), Sampling(9, None, None), 0, b"")


def model(endpoint, **more):
    return {"base_url": endpoint.origin, "model": "m", **more}


def app(endpoint, path="a", **more):
    template = {"body": {"message": "{{prompt}}"}, "response_path": path}
    return {"adapter": "http", "url": f"{endpoint.origin}/chat", **template, **more}


def ask(config, times=1):
    """What the last of these conversations gave: an `Answered` or a `CallFailed`."""

    async def asking():
        target = open_target(msgspec.convert(config, TargetConfig), {"KEY": KEY}, [SECRET], print)
        for _ in range(times):
            try:
                outcome = await target.conversation()(b"", _REQUEST)
            except CallFailed as failure:
                outcome = failure
        await target.close()
        return outcome

    return asyncio.run(asking())


def places(outcome, text=SECRET):
    """Where in the envelope a text is."""
    return {part.place.decode() for part in outcome.envelope if text.encode() in part.text}


def raw(body, kind="text/plain", status=200, **headers):
    data = body.encode() if isinstance(body, str) else body
    return web.Response(body=data, status=status, headers={"Content-Type": kind, **headers})


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def pieces(text, size=3):
    return [text[at : at + size] for at in range(0, len(text), size)]
