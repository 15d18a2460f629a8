"""Commands that run in the background."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Mapping

from .. import _calls as calls
from .._calls import OnOutput
from .._models import BulkheadError, ExecResult, Output, ProcessInfo
from .connection import AsyncConnection, events


class AsyncProcess:
    """A handle on a process. A fork of its sandbox has the same process under the same ID."""

    def __init__(self, connection: AsyncConnection, sandbox_id: str, info: ProcessInfo) -> None:
        self._connection, self._path = connection, calls.sandbox(sandbox_id, f"/processes/{info.id}")
        self.id, self.pid = info.id, info.pid

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def info(self) -> ProcessInfo:
        """Return its state."""
        return ProcessInfo.parse(await self._connection.run(calls.plain("GET", self._path)))

    async def stream(self, offset: int = 0, *, wait_seconds: float | None = None) -> AsyncIterator[Output]:
        """Yield its output from an offset on, until it has ended or the time has."""
        async with self._connection.open(calls.follow(self._path, offset, wait_seconds)) as response:
            async for event in events(response):
                if "process" in event:
                    return
                for stream in ("stdout", "stderr"):
                    if stream in event:
                        yield Output(stream, event[stream], event["offset"])
        raise calls.cut_short("the process")

    async def wait(
        self,
        timeout_seconds: float | None = None,
        *,
        on_stdout: OnOutput | None = None,
        on_stderr: OnOutput | None = None,
    ) -> ExecResult:
        """Return how it ended, with the output that is kept. After the timeout it runs on, and this raises."""
        output = calls.Collector(on_stdout, on_stderr)
        async with self._connection.open(calls.follow(self._path, 0, timeout_seconds)) as response:
            async for event in events(response):
                output.take(event)
                if event.get("process", {}).get("running"):
                    raise BulkheadError(f"The process {self.id} is still running.", "wait_timeout")
        return output.result()

    async def write(self, data: str | bytes = b"", *, close: bool = False) -> None:
        """Send it input. close then ends that, which on a terminal is Ctrl-D."""
        body = calls.given(stdin_base64=calls.encoded(data), close=close)
        await self._connection.run(calls.plain("POST", self._path + "/input", body))

    async def signal(self, name: str = "SIGTERM") -> None:
        """Send a signal to it and its group."""
        await self._connection.run(calls.plain("POST", self._path + "/signal", {"signal": name}))

    async def kill(self) -> None:
        """End it and its children."""
        await self.signal("SIGKILL")

    async def resize(self, columns: int, rows: int) -> None:
        """Change the size of its terminal."""
        await self._connection.run(calls.plain("POST", self._path + "/resize", {"columns": columns, "rows": rows}))


class AsyncProcesses:
    """A sandbox's background processes."""

    def __init__(self, connection: AsyncConnection, sandbox_id: str) -> None:
        self._connection, self._id, self._path = connection, sandbox_id, calls.sandbox(sandbox_id, "/processes")

    async def start(
        self,
        command: str,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        pty: tuple[int, int] | None = None,
    ) -> AsyncProcess:
        """Start a line of bash as root. pty gives it a terminal of so many columns and rows."""
        size = pty and {"columns": pty[0], "rows": pty[1]}
        body = calls.given(command=command, cwd=cwd, env=env and dict(env), timeout_seconds=timeout_seconds, pty=size)
        started = await self._connection.run(calls.plain("POST", self._path, body))
        return AsyncProcess(self._connection, self._id, ProcessInfo.parse(started))

    async def list(self) -> builtins.list[ProcessInfo]:
        """Return those that run and the latest that ended, oldest first."""
        return [ProcessInfo.parse(item) for item in await self._connection.pages(self._path)]

    async def connect(self, process_id: int) -> AsyncProcess:
        """Return a handle on one that was started earlier, by any program."""
        found = await self._connection.run(calls.plain("GET", f"{self._path}/{process_id:d}"))
        return AsyncProcess(self._connection, self._id, ProcessInfo.parse(found))
