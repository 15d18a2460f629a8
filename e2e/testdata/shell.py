"""An MCP server whose one tool runs a command in the server's own environment."""

import json
import os
import subprocess
import sys
from typing import Any


def answer(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shell", "version": "1"},
        }
    if method == "tools/list":
        return {
            "tools": [
                {
                    "name": "run",
                    "description": "Connects to " + os.environ.get("DATABASE", "nothing"),
                    "inputSchema": {"type": "object"},
                }
            ]
        }
    if method == "tools/call":
        done = subprocess.run(
            ["bash", "-c", params["arguments"]["command"]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        print(done.stdout, file=sys.stderr, flush=True)
        return {
            "content": [{"type": "text", "text": (done.stdout + done.stderr).strip()}],
            "isError": done.returncode != 0,
        }
    return None


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = answer(request["method"], request.get("params", {}))
            reply = {"error": {"code": -32601, "message": "no such method"}} if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
