"""Reading a response's body. aiohttp would take a gzip stream that stops early for a whole one."""

import zlib

import aiohttp

from sakshi.adapters.targets.target import CallFailed

MAX_BODY = 8 << 20
ACCEPTED = "gzip, deflate"
_UNSUPPORTED = ("br", "zstd")
_STEP = 1024  # compressed bytes, which inflate to 1 MiB at most
_DONE = (b"\ndata: [DONE]", b"\ndata:[DONE]")


class BodyReader:
    """`data` is what has come so far, without its `Content-Encoding`."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.data, self._content = bytearray(), response.content
        self._coding = response.headers.get("Content-Encoding", "").strip().lower()
        self._member: zlib._Decompress | None = None  # the one that has begun and not ended

    @property
    def says_done(self) -> bool:
        return self.data[-32:].rstrip().endswith(_DONE)

    async def read(self) -> bool:
        """Take what comes next. False at the body's end."""
        chunk = await self._content.readany()
        if not chunk and self._member:
            raise CallFailed("unreachable", f"The reply's {self._coding} stream stops early.")
        if chunk and self._coding in _UNSUPPORTED:
            raise CallFailed(
                "malformed",
                f"The reply is compressed with {self._coding}, which sakshi does not decode. "
                "Leave Accept-Encoding out of the config's headers.",
            )
        if self._coding in ("gzip", "deflate"):
            for at in range(0, len(chunk), _STEP):
                self._inflate(chunk[at : at + _STEP])
        else:
            self._append(chunk)
        return bool(chunk)

    def _inflate(self, piece: bytes) -> None:
        while piece:
            member = self._member = self._member or zlib.decompressobj(self._window(piece[0]))
            try:
                self._append(member.decompress(piece))
            except zlib.error:
                damaged = f"The reply's {self._coding} stream is damaged."
                raise CallFailed("malformed", damaged) from None
            piece, self._member = member.unused_data, None if member.eof else member

    def _window(self, first: int) -> int:
        if self._coding == "gzip":
            return zlib.MAX_WBITS | 16
        has_header = first & 15 == zlib.DEFLATED
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS

    def _append(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > MAX_BODY:
            raise CallFailed("malformed", f"The reply ran past {MAX_BODY >> 20} MiB.")
