"""Blocking. It is generated from _async/connection.py by `make generate`: edit that."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import httpx

from .. import _calls as calls
from .._calls import Call, T
from .._models import BulkheadError


class Connection:
    def __init__(self, url: str | None, api_key: str | None) -> None:
        self._options = calls.client_options(url, api_key)

    @contextmanager
    def open(self, call: Call[Any]) -> Iterator[httpx.Response]:
        # A connection for each request: a sandbox that is dropped leaves none open.
        with httpx.Client(**self._options) as client:
            try:
                for attempts_left in reversed(range(call.attempts)):
                    try:
                        request = client.build_request(call.method, call.path, **call.options)
                        response = client.send(request, stream=True)
                        break
                    except httpx.TransportError:
                        if not attempts_left:
                            raise
                if not response.is_success:
                    response.read()
                    raise calls.refusal(response)
                yield response
            except httpx.TransportError as error:
                raise calls.unreachable(error, client.base_url) from error

    def run(self, call: Call[T]) -> T:
        with self.open(call) as response:
            response.read()
            return call.read(response)

    def pages(self, path: str, **params: object) -> list[dict[str, Any]]:
        """Return the items of every page of a list."""
        items: list[dict[str, Any]] = []
        call, cursor = calls.plain("GET", path), None
        while True:
            page = self.run(replace(call, options={"params": calls.given(cursor=cursor, **params)}))
            items += page["items"]
            if not (cursor := page["next_cursor"]):
                return items


def events(response: httpx.Response) -> Iterator[dict[str, Any]]:
    """Yield a reply's lines of JSON as they come, and raise one that is an error."""
    lines = calls.Lines()
    for data in response.iter_bytes():
        yield from lines.feed(data)


def poll(ask: Callable[[], T], done: Callable[[T], bool], timeout_seconds: float, what: str) -> T:
    deadline, pause = time.monotonic() + timeout_seconds, 0.05
    while not done(answer := ask()):
        if time.monotonic() >= deadline:
            raise BulkheadError(f"{what} after {timeout_seconds:g} seconds.", "wait_timeout")
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
    return answer
