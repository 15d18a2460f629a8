"""Sends the requests of _calls."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import httpx

from .. import _calls as calls
from .._calls import Call, T
from .._models import BulkheadError


class AsyncConnection:
    def __init__(self, url: str | None, api_key: str | None) -> None:
        self._options = calls.client_options(url, api_key)

    @asynccontextmanager
    async def open(self, call: Call[Any]) -> AsyncIterator[httpx.Response]:
        # A connection for each request: a sandbox that is dropped leaves none open.
        async with httpx.AsyncClient(**self._options) as client:
            try:
                for attempts_left in reversed(range(call.attempts)):
                    try:
                        request = client.build_request(call.method, call.path, **call.options)
                        response = await client.send(request, stream=True)
                        break
                    except httpx.TransportError:
                        if not attempts_left:
                            raise
                if not response.is_success:
                    await response.aread()
                    raise calls.refusal(response)
                yield response
            except httpx.TransportError as error:
                raise calls.unreachable(error, client.base_url) from error

    async def run(self, call: Call[T]) -> T:
        async with self.open(call) as response:
            await response.aread()
            return call.read(response)

    async def pages(self, path: str, **params: object) -> list[dict[str, Any]]:
        """Return the items of every page of a list."""
        items: list[dict[str, Any]] = []
        call, cursor = calls.plain("GET", path), None
        while True:
            page = await self.run(replace(call, options={"params": calls.given(cursor=cursor, **params)}))
            items += page["items"]
            if not (cursor := page["next_cursor"]):
                return items


async def events(response: httpx.Response) -> AsyncIterator[dict[str, Any]]:
    """Yield a reply's lines of JSON as they come, and raise one that is an error."""
    lines = calls.Lines()
    async for data in response.aiter_bytes():
        for event in lines.feed(data):
            yield event


async def poll(ask: Callable[[], Awaitable[T]], done: Callable[[T], bool], timeout_seconds: float, what: str) -> T:
    deadline, pause = time.monotonic() + timeout_seconds, 0.05
    while not done(answer := await ask()):
        if time.monotonic() >= deadline:
            raise BulkheadError(f"{what} after {timeout_seconds:g} seconds.", "wait_timeout")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 1)
    return answer
