"""Requests to agents outside any job, and the relay of a result to the user who asked for it."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ecmr import errors
from ecmr.protocol import Errand, ErrandResult, Request
from ecmr_controller.changes import Changes, site_topic
from ecmr_controller.sites import SiteDirectory

RELAYED_BLOCKS = 16

_ERRORS = {
    "forbidden": errors.ForbiddenError,
    "unreachable": errors.UnreachableError,
    "other": errors.UnavailableError,
}


@dataclass
class _Open:
    site: str
    errand: Errand
    replies: asyncio.Queue[bytes | ErrandResult] = field(
        default_factory=lambda: asyncio.Queue(RELAYED_BLOCKS)
    )
    is_answered: bool = False
    is_wanted: bool = True


class Errands:
    """Lives on the event loop."""

    def __init__(self, sites: SiteDirectory, changes: Changes) -> None:
        self._sites = sites
        self._changes = changes
        self._open: dict[str, _Open] = {}

    async def run(self, site: str, request: Request) -> ErrandResult:
        with self._opened(site, request) as errand:
            while not isinstance(reply := await self._next(errand), ErrandResult):
                pass
            return reply

    async def fetch(self, site: str, request: Request) -> AsyncGenerator[bytes]:
        with self._opened(site, request) as errand:
            while isinstance(reply := await self._next(errand), bytes):
                yield reply

    def pending(self, site: str) -> list[Errand]:
        return [e.errand for e in self._open.values() if e.site == site and not e.is_answered]

    async def finish(self, site: str, errand_id: str, result: ErrandResult) -> None:
        errand = self._addressed_to(site, errand_id)
        errand.is_answered = True
        await errand.replies.put(result)

    async def relay(self, site: str, errand_id: str, blocks: AsyncIterator[bytes]) -> None:
        errand = self._addressed_to(site, errand_id)
        if errand.is_answered:
            raise errors.ConflictError("the content has been sent")
        errand.is_answered = True
        try:
            async for block in blocks:
                if not errand.is_wanted:
                    raise errors.NotFoundError("nobody is reading any more")
                if block:
                    await errand.replies.put(block)
        except Exception:
            if errand.is_wanted:
                await errand.replies.put(ErrandResult(problem="the transfer broke off"))
            raise
        # A body that ends cleanly is whole, even if the agent never gets to say so.
        if errand.is_wanted:
            await errand.replies.put(ErrandResult())

    @contextmanager
    def _opened(self, site: str, request: Request) -> Iterator[_Open]:
        errand = _Open(site, Errand(id=secrets.token_hex(12), request=request))
        self._open[errand.errand.id] = errand
        self._changes.announce(site_topic(site))
        try:
            yield errand
        finally:
            del self._open[errand.errand.id]
            errand.is_wanted = False
            # Frees an upload that is waiting for room.
            while not errand.replies.empty():
                errand.replies.get_nowait()

    async def _next(self, errand: _Open) -> bytes | ErrandResult:
        while True:
            if errand.replies.empty() and self._sites.away_seconds(errand.site):
                raise errors.UnavailableError(f"site {errand.site} is offline")
            try:
                async with asyncio.timeout(1):
                    reply = await errand.replies.get()
            except TimeoutError:
                continue
            if isinstance(reply, ErrandResult) and reply.problem:
                raise _ERRORS[reply.cause](f"site {errand.site}: {reply.problem}")
            return reply

    def _addressed_to(self, site: str, errand_id: str) -> _Open:
        errand = self._open.get(errand_id)
        if not errand or errand.site != site:
            raise errors.NotFoundError("nobody is waiting for this errand")
        return errand
