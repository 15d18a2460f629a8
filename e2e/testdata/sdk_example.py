"""The SDK's example, and then the rest of the SDK. It needs BULKHEAD_URL and BULKHEAD_API_KEY."""

import asyncio
import io
import sys
from urllib.parse import urlsplit

import httpx2
from bulkhead import AsyncSandbox, BulkheadError, NotFoundError, Sandbox
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

source = """
import sys
from mcp.server import MCPServer

server = MCPServer("counter")
count = 0

@server.tool()
def increment() -> str:
    global count
    count += 1
    return str(count)

transport = (sys.argv + ["streamable-http"])[1]
server.run(transport, **{"stdio": {}, "sse": {"port": 8001}, "streamable-http": {"port": 8000}}[transport])
"""


class Loopback(httpx2.AsyncHTTPTransport):
    """Many resolvers don't know that every name under .localhost is loopback."""

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(host="127.0.0.1")
        return await super().handle_async_request(request)


def loopback(**_):
    return httpx2.AsyncClient(transport=Loopback(), timeout=120, trust_env=False)


async def increment(url, sse=False):
    async with loopback() as http:
        transport = (
            sse_client(url, httpx_client_factory=loopback) if sse else streamable_http_client(url, http_client=http)
        )
        async with Client(transport) as client:
            return (await client.call_tool("increment", {})).content[0].text


def await_port(sandbox, port):
    waited = sandbox.exec(f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.1; done", timeout_seconds=240)
    assert waited.exit_code == 0, sandbox.exec("cat /var/log/*.log")


def raises(code, function, *args, **options):
    try:
        function(*args, **options)
    except BulkheadError as error:
        assert error.code == code, (error.code, error)
        return error
    raise AssertionError(f"no {code}")


with Sandbox.create(template="base", ttl_seconds=900) as sbx:
    sbx.filesystem.write("/workspace/server.py", source)
    sbx.network.set_egress(default="deny", allow=["@packages"])
    result = sbx.exec("pip install 'mcp[cli]'", timeout_seconds=120)
    sbx.network.set_egress(default="deny", allow=[], block=["169.254.169.254"])
    sbx.exec("setsid python3 /workspace/server.py > /var/log/mcp.log 2>&1 < /dev/null &", timeout_seconds=10)
    url = sbx.preview_url(port=8000)
    with sbx.fork() as copy:
        copy.exec("ls /workspace")

    assert result.exit_code == 0, result
    assert urlsplit(url).hostname == f"8000-{sbx.id}.bulkhead.localhost"
    assert copy.info().state == "ended"
    assert sbx.exec("pip download --retries 0 --no-cache-dir six").exit_code != 0
    assert sbx.info().blocked_hosts
    sbx.exec("setsid python3 server.py sse > /var/log/sse.log 2>&1 < /dev/null &")
    await_port(sbx, 8000)
    assert asyncio.run(increment(url + "/mcp")) == "1"

    # A fork has the running process and the files, and then goes its own way.
    with sbx.fork() as copy:
        assert copy.filesystem.read("server.py") == source
        copy.filesystem.write("server.py", "changed")
        assert [asyncio.run(increment(copy.preview_url(8000, "/mcp"))) for _ in range(2)] == ["2", "3"]
        assert asyncio.run(increment(url + "/mcp")) == "2"
        assert sbx.filesystem.read("server.py") == source

    await_port(sbx, 8001)
    assert asyncio.run(increment(sbx.preview_url(8001, "/sse"), sse=True)) == "1"
    assert sbx.network.ports() == [8000, 8001]
    assert sbx.pause().state == "paused"
    assert asyncio.run(increment(url + "/mcp")) == "3"
    assert sbx.info().state == "running"

    seen = []
    said = sbx.exec(
        "cat; printf '\\xf0\\x9f'; sleep .1; printf '\\x99\\x82' ; echo $A >&2; exit 3",
        stdin="in\u2028",
        env={"A": "é"},
        on_stdout=seen.append,
    )
    assert (said.stdout, said.stderr, said.exit_code, "".join(seen)) == ("in\u2028🙂", "é\n", 3, "in\u2028🙂"), said
    content = bytes(range(256)) * 20_000
    sbx.filesystem.write("a/b.bin", io.BytesIO(content), mode=0o600)
    assert sbx.filesystem.read_bytes("/workspace/a/b.bin") == content
    assert [(f.name, f.type, f.size, f.mode) for f in sbx.filesystem.list("a")] == [
        ("b.bin", "file", len(content), 0o600)
    ]
    sbx.filesystem.delete("a")
    assert isinstance(raises("file_not_found", sbx.filesystem.read, "a/b.bin"), NotFoundError)

    snapshot = sbx.snapshot("counter")
    sys.stdout.write(Sandbox.promote(snapshot, "counter", ["python3", "server.py", "stdio"], pool={"warm": 0}))
    raises("snapshot_in_use", Sandbox.delete_snapshot, snapshot)

raises("sandbox_ended", sbx.exec, "true")


async def again():
    async with await AsyncSandbox.create(snapshot=snapshot) as restored:
        assert await increment(await restored.preview_url(8000, "/mcp")) == "4"
        await restored.filesystem.write("note", io.BytesIO(b"async"))
        results = await asyncio.gather(*(restored.exec(f"cat note; echo {n}") for n in range(3)))
        assert [r.stdout for r in results] == ["async0\n", "async1\n", "async2\n"]
        assert [s.id for s in await AsyncSandbox.list()] == [restored.id]


asyncio.run(again())
assert Sandbox.list() == []
assert Sandbox.list_snapshots() == [snapshot]
