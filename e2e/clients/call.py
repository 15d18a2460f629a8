"""Call one tool with the official Python client and print the result's text.

Usage: MCP_KEY=... python call.py URL [TOOL ARGUMENTS_JSON]
With no tool, it prints how long each list is.
"""

import asyncio
import json
import os
import sys
from urllib.parse import urlsplit

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent


async def call(url: str, name: str = "", arguments: str = "") -> str:
    """Open a session, call the tool and close the session."""
    headers = {"Authorization": f"Bearer {os.environ['MCP_KEY']}"}
    address = urlsplit(url)
    # Many resolvers don't know that every name under .localhost is loopback.
    if (address.hostname or "").endswith(".localhost"):
        headers["Host"] = address.netloc
        url = address._replace(netloc=f"127.0.0.1:{address.port}").geturl()
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        listed = await client.list_tools()
        if not name:
            lengths = (
                len(listed.tools),
                len((await client.list_prompts()).prompts),
                len((await client.list_resources()).resources),
                len((await client.list_resource_templates()).resource_templates),
            )
            return " ".join(map(str, lengths))
        result = await client.call_tool(name, json.loads(arguments))
    if result.is_error or name not in [tool.name for tool in listed.tools]:
        sys.exit(f"{name} failed or is not listed: {result}")
    return "".join(p.text for p in result.content if isinstance(p, TextContent))


if __name__ == "__main__":
    sys.stdout.write(asyncio.run(call(*sys.argv[1:4])))
