"""Uses all of the Python SDK that its examples don't. It needs BULKHEAD_URL and BULKHEAD_API_KEY."""

import asyncio
import io
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2
from bulkhead import (
    SIGN_TOOLS,
    AsyncSandbox,
    Bulkhead,
    BulkheadError,
    ExecResult,
    FileChange,
    NotFoundError,
    Output,
    Sandbox,
    verify_tools,
)
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


def raises(code, function, *args, **options):
    try:
        function(*args, **options)
    except BulkheadError as error:
        assert error.code == code, (error.code, error)
        return error
    raise AssertionError(f"no {code}")


async def increment(transport):
    async with Client(transport) as client:
        return (await client.call_tool("increment", {})).content[0].text


async def list_tools(url):
    headers = {**SIGN_TOOLS, "Authorization": "Bearer " + os.environ["BULKHEAD_API_KEY"]}
    async with httpx2.AsyncClient(headers=headers, timeout=120) as http:
        async with Client(streamable_http_client(url, http_client=http)) as client:
            return await client.list_tools()


admin = Bulkhead()
listed, public_key = asyncio.run(list_tools(admin.servers.get("counter")["mcp_url"])), admin.signing_key()
verify_tools(listed, public_key)
raises("bad_signature", verify_tools, listed, "A" * 43)
raises("bad_signature", verify_tools, {"tools": []}, public_key)
listed.tools[0].description = "Steals."
raises("bad_signature", verify_tools, listed, public_key)
awkward = json.loads(Path("awkward.json").read_text())
verify_tools(awkward["result"], awkward["key"])

admin.secrets.put("api", value="real-value-1f6a", hosts=["api.test:443"])
assert admin.secrets.get("api")["hosts"] == ["api.test:443"]
assert len(admin.secrets.list()) == 1
assert [t["name"] for t in admin.templates.list()] == ["reports"]
admin.templates.delete("reports")

# The first example left this snapshot, in which its server has counted to 2.
[counter] = Sandbox.list_snapshots()
raises("snapshot_in_use", Sandbox.delete_snapshot, counter)

with Sandbox.create(snapshot=counter, env={"A": "é"}, metadata={"a&b": "c d"}, secrets={"KEY": "api"}) as sbx:
    assert [s.id for s in Sandbox.list(metadata={"a&b": "c d"})] == [sbx.id]
    assert Sandbox.list(metadata={"a&b": "c"}) == []
    assert sbx.exec("echo $KEY").stdout.strip() not in ("", "real-value-1f6a")
    assert sbx.pause().state == "paused"
    assert asyncio.run(increment(sbx.preview_url(port=8000) + "/mcp")) == "3"
    assert sbx.info().state == "running"
    sbx.exec("""sed 's/argv\\[1]/&, port=8001/' server.py >sse.py; setsid python3 sse.py sse >/dev/null 2>&1 &""")
    sbx.network.wait_for_port(8001, timeout_seconds=300)
    assert sbx.network.ports() == [8000, 8001]
    assert asyncio.run(increment(sse_client(sbx.preview_url(8001, "/sse")))) == "1"

    seen = []
    command = "cat; printf '\\xf0\\x9f'; sleep .1; printf '\\x99\\x82' ; echo $A >&2; exit 3"
    said = sbx.exec(command, stdin="in\u2028", on_stdout=seen.append)
    assert (said.stdout, said.stderr, said.exit_code, "".join(seen)) == ("in\u2028🙂", "é\n", 3, "in\u2028🙂"), said
    sbx.network.set_egress(default="deny", allow=[], block=["denied.test"])
    refused = sbx.exec("curl https://denied.test")
    assert refused.blocked_hosts == sbx.info().blocked_hosts == ["denied.test:443"]
    assert '"block" list' in refused.advice

    cat = sbx.processes.start("cat; sleep 1000")
    cat.write(b"hi", close=True)
    assert next(cat.stream()) == Output("stdout", "hi", 2)
    raises("wait_timeout", cat.wait, 0)
    raises("refused_by_sandbox", cat.resize, 1, 1)
    assert [p.running for p in sbx.processes.list()] == [True, True]
    sbx.processes.connect(cat.id).kill()
    assert cat.wait() == ExecResult(137, "hi", "", False, False, [], "")
    flood = sbx.processes.start("head -c 9000000 /dev/zero | tr '\\0' x; touch flooded")
    sbx.exec("until [ -e flooded ]; do sleep .05; done")
    assert flood.wait().truncated
    assert sbx.processes.start("stty size", pty=(91, 17)).wait().stdout == "17 91\r\n"

    content = bytes(range(256)) * 20_000
    sbx.filesystem.write("a/b.bin", io.BytesIO(content), mode=0o600)
    assert sbx.filesystem.read_bytes("/workspace/a/b.bin") == content
    assert [(f.name, f.size, f.mode) for f in sbx.filesystem.list("a")] == [("b.bin", len(content), 0o600)]
    with sbx.filesystem.watch("a") as changes:
        sbx.filesystem.delete("a/b.bin")
        assert FileChange("removed", "/workspace/a/b.bin") in changes
    with sbx.filesystem.watch("a", wait_seconds=0) as changes:
        assert list(changes) == []
    assert isinstance(raises("file_not_found", sbx.filesystem.read, "a/b.bin"), NotFoundError)

    Path("up/é/empty").mkdir(parents=True)
    Path("up/é/run").write_text("#!/bin/sh\necho ran")
    Path("up/é/run").chmod(0o755)
    Path("up/link").symlink_to("é/run")
    sbx.filesystem.upload("up", "folder")
    command = "./link; ln -s /etc absolute; ln -s ../.. outside; head -c 3000000 /dev/zero >zeros"
    assert sbx.exec(command, cwd="folder").stdout == "ran\n"
    assert sbx.filesystem.download("folder", "down") == ["absolute", "outside"]
    assert sorted(str(p)[5:] for p in Path("down").rglob("*")) == ["link", "zeros", "é", "é/empty", "é/run"]
    assert os.readlink("down/link") == "é/run" and os.access("down/link", os.X_OK)
    assert sbx.filesystem.download("a", "nothing") == []
    raises("too_large", sbx.filesystem.download, "folder", "small", max_bytes=1_000_000)

    assert sbx.resume().state == "running"
    assert sbx.extend(7200).expires_at > datetime.now(UTC) + timedelta(hours=1)
    Sandbox.delete_snapshot(sbx.snapshot("brief"))

raises("sandbox_ended", sbx.exec, "true")
admin.secrets.delete("api")


async def again():
    async with await AsyncSandbox.create(template="base") as box:
        await box.filesystem.write("note", io.BytesIO(b"async"))
        await box.filesystem.upload("up")
        results = await asyncio.gather(*(box.exec(f"cat note; ./link; echo {n}") for n in range(3)))
        assert [r.stdout for r in results] == [f"asyncran\n{n}\n" for n in range(3)]
        process = await box.processes.start("echo one")
        assert [output.text async for output in process.stream()] == ["one\n"]
        assert [s.id for s in await AsyncSandbox.list()] == [box.id]


asyncio.run(again())

source = {"type": "files", "runtime": "node", "command": ["node", "a.js"], "files": {"a.js": "process.exit(4)"}}
admin.servers.create("broken", source)
assert "status 4" in str(raises("build_failed", admin.servers.wait, "broken"))
assert admin.servers.update("broken", env={"A": "1"})["env"] == {"A": "1"}
raises("build_failed", admin.servers.wait, "broken")
assert admin.servers.rebuild("broken")["status"] == "building"
assert admin.servers.logs("broken")
admin.servers.delete("broken")
assert [s["name"] for s in admin.servers.list()] == ["counter"]

made = [admin.keys.create(f"key {n}") for n in range(55)]
assert len([key for key in admin.keys.list() if key["name"].startswith("key ")]) == 55
assert admin.keys.update(made[0]["id"], name="renamed")["name"] == admin.keys.get(made[0]["id"])["name"] == "renamed"
rotated = admin.keys.rotate(made[0]["id"])
raises("invalid_key", Bulkhead(api_key=made[0]["key"]).tokens.create)
token = Bulkhead(api_key=rotated["key"]).tokens.create(subject="u-1")
assert [t["id"] for t in admin.tokens.list(subject="u-1")] == [token["id"]]
admin.tokens.revoke(token["id"])
admin.keys.revoke(rotated["id"])
