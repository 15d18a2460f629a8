"""Servers, templates, keys, tokens and secrets. Their fields are those of the REST API."""

from __future__ import annotations

import builtins
from typing import Any

from .. import _calls as calls
from .._models import BulkheadError
from .connection import AsyncConnection, poll

Fields = dict[str, Any]


class _AsyncCollection:
    _path: str

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def _send(self, method: str, name: str | None, body: Fields | None = None, action: str = "") -> Fields:
        path = self._path if name is None else f"{self._path}/{calls.segment(name)}{action}"
        reply: Fields = await self._connection.run(calls.plain(method, path, body))
        return reply


class _AsyncReadable(_AsyncCollection):
    async def list(self) -> builtins.list[Fields]:
        """Return them all."""
        return await self._connection.pages(self._path)

    async def get(self, name: str, /) -> Fields:
        """Return one."""
        return await self._send("GET", name)


class _AsyncBuilt(_AsyncReadable):
    async def wait(self, name: str, timeout_seconds: float = 1200) -> Fields:
        """Return it once its newest build is ready, and raise if that fails or waits for review."""
        building = f"{name} is still being built"
        built = await poll(lambda: self.get(name), lambda b: b["status"] != "building", timeout_seconds, building)
        if built["status"] != "ready":
            why = built.get("error") or built.get("failure", {}).get("reason", "")
            raise BulkheadError(f"The status of {name} is {built['status']}. {why}".strip(), "build_" + built["status"])
        return built

    async def delete(self, name: str) -> None:
        """Delete it."""
        await self._send("DELETE", name)


class AsyncServers(_AsyncBuilt):
    """Hosted MCP servers."""

    _path = "/servers"

    async def create(self, name: str, source: Fields, **definition: Any) -> Fields:
        """Add one, and start its build."""
        return await self._send("POST", None, {**definition, "name": name, "source": source})

    async def update(self, name: str, **patch: Any) -> Fields:
        """Change the fields that are given. None brings one back to its default."""
        return await self._connection.run(calls.patch_server(name, patch))

    async def rebuild(self, name: str) -> Fields:
        """Install it again from its lock."""
        return await self._send("POST", name, action="/rebuild")

    async def logs(self, name: str) -> Fields:
        """Return the log of its build, and those of its sandboxes."""
        return await self._send("GET", name, action="/logs")


class AsyncTemplates(_AsyncBuilt):
    """What sandboxes start with."""

    _path = "/templates"

    async def put(self, name: str, **definition: Any) -> Fields:
        """Make or replace one, and start its build."""
        return await self._send("PUT", name, definition)


class AsyncSecrets(_AsyncReadable):
    """Secrets, whose values can be stored and never read."""

    _path = "/secrets"

    async def put(self, name: str, **fields: Any) -> Fields:
        """Store one, such as with value and hosts. Of one that exists, the other fields stay."""
        return await self._send("PUT", name, fields)

    async def delete(self, name: str) -> None:
        """Delete it."""
        await self._send("DELETE", name)


class AsyncKeys(_AsyncReadable):
    """API keys, by their IDs."""

    _path = "/keys"

    async def create(self, name: str, **fields: Any) -> Fields:
        """Make one. Only this reply has its token, in "key"."""
        return await self._send("POST", None, {**fields, "name": name})

    async def update(self, key_id: str, **fields: Any) -> Fields:
        """Change the fields that are given."""
        return await self._send("PATCH", key_id, fields)

    async def rotate(self, key_id: str, overlap_seconds: int = 0) -> Fields:
        """Give it a new token. The old one works for the overlap."""
        return await self._send("POST", key_id, {"overlap_seconds": overlap_seconds}, "/rotate")

    async def revoke(self, key_id: str) -> None:
        """End it, and its tokens."""
        await self._send("DELETE", key_id)


class AsyncTokens(_AsyncCollection):
    """Short-lived tokens of the key that asks."""

    _path = "/tokens"

    async def create(self, **fields: Any) -> Fields:
        """Make one, such as for a subject. Only this reply has it, in "token"."""
        return await self._send("POST", None, fields)

    async def list(self, *, key_id: str | None = None, subject: str | None = None) -> builtins.list[Fields]:
        """Return those that still work."""
        return await self._connection.pages(self._path, key_id=key_id, subject=subject)

    async def revoke(self, token_id: str) -> None:
        """End one."""
        await self._send("DELETE", token_id)


class AsyncBulkhead:
    """A tenant, as its key sees it. All but tokens and the signing key need an admin key."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self._connection = connection = AsyncConnection(url, api_key)
        self.servers = AsyncServers(connection)
        self.templates = AsyncTemplates(connection)
        self.secrets = AsyncSecrets(connection)
        self.keys = AsyncKeys(connection)
        self.tokens = AsyncTokens(connection)

    async def signing_key(self) -> str:
        """Return the key for verify_tools. Fetch it once and keep it, or it proves nothing."""
        return str((await self._connection.run(calls.plain("GET", "/signing-key")))["public_key"])
