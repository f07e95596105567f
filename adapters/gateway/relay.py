"""The model's replies to one request, read as they come and streamed on to the agent."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

import aiohttp

from sakshi.adapters.gateway.answers import JSON, MAX_ANSWER, Client, Failure, RawAnswer, failure
from sakshi.adapters.gateway.upstream import Upstream, chunks, relayed, whole_answer
from sakshi.pipeline.formats import sse
from sakshi.pipeline.formats.apis.api import StreamError
from sakshi.pipeline.formats.apis.splice import ApiReply, StreamSplice, read_reply
from sakshi.pipeline.formats.apis.values import dump, object_of
from sakshi.pipeline.strict_json import strictly

_MAX_EVENT = 32 << 20
_LINGER_S = 0.05  # for a stream's last bytes, so that its connection can be used again


class Unread(Exception):  # noqa: N818
    """The reply is passed on as it came, since no policy is enforced."""

    def __init__(self, answer: RawAnswer) -> None:
        self.answer = answer


class Relay:
    def __init__(self, client: Client, *, enforced: bool) -> None:
        self._client, self._api, self._enforced = client, client.api, enforced
        self.splice = StreamSplice(client.api, enforced=enforced)
        self._asked = 0
        self._sent = bytearray()  # of the current reply's stream, in case it breaks

    def begin_reply(self) -> None:
        self._sent.clear()

    async def ask(self, upstream: Upstream, body: bytes) -> tuple[ApiReply, RawAnswer]:
        self._asked += 1
        async with upstream.sending(self._client, self._api.path, body) as response:
            return await self._read(response)

    def begin_stream(self, headers: Mapping[str, str]) -> None:
        self._client.begin(sse.CONTENT_TYPE, headers)
        self._client.keep_alive()

    async def pass_on(self, events: Iterable[object]) -> None:
        """The agent gets them now, but for those that must wait for a call's decision."""
        passed = bytearray()
        try:
            for event in events:
                passed += self.splice.add(event) if isinstance(event, sse.ServerEvent) else b""
        finally:  # the text before an error is still the agent's
            self._sent += passed if len(self._sent) < MAX_ANSWER // 2 else b""
            await self._client.write(bytes(passed))

    def with_sent(self, answer: RawAnswer) -> RawAnswer:
        answer = self._client.as_sent(answer)
        return answer._replace(body=bytes(self._sent) + answer.body)

    async def _read(self, response: aiohttp.ClientResponse) -> tuple[ApiReply, RawAnswer]:
        api, is_stream = self._api, response.content_type == sse.CONTENT_TYPE
        answer = RawAnswer(200, sse.CONTENT_TYPE, b"")
        try:
            if self._asked > 1 and is_stream != (self._client.stream is not None):
                raise ValueError("only one of two replies to one request is a stream")
            if is_stream:
                await self._relay_stream(response)
                return read_reply(api, self.splice.whole()), answer
            answer = await whole_answer(api, response)
            body = object_of(strictly(answer.body.decode("utf-8-sig")), "it")
            if body.get("error"):  # some relays send an error with the status 200
                raise StreamError(body["error"])
            return read_reply(api, body), answer
        except StreamError as error:
            failed = RawAnswer(502, JSON, dump(api.error(502, "") | {"error": error.error}))
            raise Failure(failed, "server_error") from None
        except (ValueError, RecursionError) as error:
            if not self._enforced:
                held = self.splice.as_it_came() if is_stream else answer.body
                raise Unread(answer._replace(body=held)) from None
            why = f"The model's reply cannot be read, so it is withheld: {error}."
            raise failure(api, 502, why, "malformed") from None

    async def _relay_stream(self, response: aiohttp.ClientResponse) -> None:
        parser = sse.StreamParser(_MAX_EVENT)
        self.begin_stream(relayed(response.headers))
        async for chunk in chunks(self._api, response):
            await self.pass_on(parser.feed(chunk))
            if self.splice.is_done:
                break
        else:
            await self.pass_on(parser.feed(b"\n\n"))  # the last event may lack its blank line
        if not response.content.at_eof():
            with suppress(TimeoutError, aiohttp.ClientError):
                await asyncio.wait_for(response.content.readany(), _LINGER_S)
