"""Write an MCP server in a sandbox, try it, fork it, and make it a hosted server.

It needs BULKHEAD_URL, an admin key in BULKHEAD_API_KEY, and `pip install mcp`.
"""

import asyncio

from bulkhead import Bulkhead, Sandbox
from mcp import Client

SERVER = """
import sys
from mcp.server import MCPServer

server = MCPServer("counter")
count = 0

@server.tool()
def increment() -> int:
    global count
    count += 1
    return count

server.run(sys.argv[1])
"""


async def increment(url: str) -> object:
    async with Client(url) as client:
        return (await client.call_tool("increment", {})).structured_content["result"]


with Sandbox.create(allow=["@packages"]) as sandbox:
    installed = sandbox.exec("uv pip install --system mcp", timeout_seconds=300)
    if installed.exit_code != 0:
        raise SystemExit(installed.stderr + installed.advice)
    sandbox.filesystem.write("server.py", SERVER)
    sandbox.processes.start("python server.py streamable-http")
    sandbox.network.wait_for_port(8000, timeout_seconds=300)
    url = sandbox.preview_url(8000, "/mcp")
    print("The sandbox counts", asyncio.run(increment(url)))

    # A fork has the running server, and then goes its own way.
    with sandbox.fork() as copy:
        print("Its fork counts", asyncio.run(increment(copy.preview_url(8000, "/mcp"))))
        snapshot = copy.snapshot()
    print("The sandbox counts", asyncio.run(increment(url)))

Sandbox.promote(snapshot, "counter", ["python", "server.py", "stdio"])
print("The hosted server has", *(tool["name"] for tool in Bulkhead().servers.wait("counter")["tools"]))
