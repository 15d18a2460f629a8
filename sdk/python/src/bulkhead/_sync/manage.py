"""Blocking. It is generated from _async/manage.py by `make generate`: edit that."""

from __future__ import annotations

import builtins
from typing import Any

from .. import _calls as calls
from .._models import BulkheadError
from .connection import Connection, poll

Fields = dict[str, Any]


class _Collection:
    _path: str

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _send(self, method: str, name: str | None, body: Fields | None = None, action: str = "") -> Fields:
        path = self._path if name is None else f"{self._path}/{calls.segment(name)}{action}"
        reply: Fields = self._connection.run(calls.plain(method, path, body))
        return reply


class _Readable(_Collection):
    def list(self) -> builtins.list[Fields]:
        """Return them all."""
        return self._connection.pages(self._path)

    def get(self, name: str, /) -> Fields:
        """Return one."""
        return self._send("GET", name)


class _Built(_Readable):
    def wait(self, name: str, timeout_seconds: float = 1200) -> Fields:
        """Return it once its newest build is ready, and raise if that fails or waits for review."""
        building = f"{name} is still being built"
        built = poll(lambda: self.get(name), lambda b: b["status"] != "building", timeout_seconds, building)
        if built["status"] != "ready":
            why = built.get("error") or built.get("failure", {}).get("reason", "")
            raise BulkheadError(f"The status of {name} is {built['status']}. {why}".strip(), "build_" + built["status"])
        return built

    def delete(self, name: str) -> None:
        """Delete it."""
        self._send("DELETE", name)


class Servers(_Built):
    """Hosted MCP servers."""

    _path = "/servers"

    def create(self, name: str, source: Fields, **definition: Any) -> Fields:
        """Add one, and start its build."""
        return self._send("POST", None, {**definition, "name": name, "source": source})

    def update(self, name: str, **patch: Any) -> Fields:
        """Change the fields that are given. None brings one back to its default."""
        return self._connection.run(calls.patch_server(name, patch))

    def rebuild(self, name: str) -> Fields:
        """Install it again from its lock."""
        return self._send("POST", name, action="/rebuild")

    def logs(self, name: str) -> Fields:
        """Return the log of its build, and those of its sandboxes."""
        return self._send("GET", name, action="/logs")


class Templates(_Built):
    """What sandboxes start with."""

    _path = "/templates"

    def put(self, name: str, **definition: Any) -> Fields:
        """Make or replace one, and start its build."""
        return self._send("PUT", name, definition)


class Secrets(_Readable):
    """Secrets, whose values can be stored and never read."""

    _path = "/secrets"

    def put(self, name: str, **fields: Any) -> Fields:
        """Store one, such as with value and hosts. Of one that exists, the other fields stay."""
        return self._send("PUT", name, fields)

    def delete(self, name: str) -> None:
        """Delete it."""
        self._send("DELETE", name)


class Keys(_Readable):
    """API keys, by their IDs."""

    _path = "/keys"

    def create(self, name: str, **fields: Any) -> Fields:
        """Make one. Only this reply has its token, in "key"."""
        return self._send("POST", None, {**fields, "name": name})

    def update(self, key_id: str, **fields: Any) -> Fields:
        """Change the fields that are given."""
        return self._send("PATCH", key_id, fields)

    def rotate(self, key_id: str, overlap_seconds: int = 0) -> Fields:
        """Give it a new token. The old one works for the overlap."""
        return self._send("POST", key_id, {"overlap_seconds": overlap_seconds}, "/rotate")

    def revoke(self, key_id: str) -> None:
        """End it, and its tokens."""
        self._send("DELETE", key_id)


class Tokens(_Collection):
    """Short-lived tokens of the key that asks."""

    _path = "/tokens"

    def create(self, **fields: Any) -> Fields:
        """Make one, such as for a subject. Only this reply has it, in "token"."""
        return self._send("POST", None, fields)

    def list(self, *, key_id: str | None = None, subject: str | None = None) -> builtins.list[Fields]:
        """Return those that still work."""
        return self._connection.pages(self._path, key_id=key_id, subject=subject)

    def revoke(self, token_id: str) -> None:
        """End one."""
        self._send("DELETE", token_id)


class Bulkhead:
    """A tenant, as its key sees it. All but tokens and the signing key need an admin key."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self._connection = connection = Connection(url, api_key)
        self.servers = Servers(connection)
        self.templates = Templates(connection)
        self.secrets = Secrets(connection)
        self.keys = Keys(connection)
        self.tokens = Tokens(connection)

    def signing_key(self) -> str:
        """Return the key for verify_tools. Fetch it once and keep it, or it proves nothing."""
        return str((self._connection.run(calls.plain("GET", "/signing-key")))["public_key"])
