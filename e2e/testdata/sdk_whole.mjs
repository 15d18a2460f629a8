// Uses all of the TypeScript SDK that its examples don't. It needs BULKHEAD_URL and BULKHEAD_API_KEY.
import assert from "node:assert/strict";
import fs from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { Bulkhead, NotFoundError, Sandbox, SIGN_TOOLS, verifyTools } from "bulkhead";

const rejects = (code, promise) => assert.rejects(promise, { code });
const all = async (iterable) => {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
};

const { servers, templates, secrets, keys, tokens } = new Bulkhead();
const client = new Client({ name: "verifier", version: "1" });
const headers = { ...SIGN_TOOLS, Authorization: `Bearer ${process.env.BULKHEAD_API_KEY}` };
await client.connect(new StreamableHTTPClientTransport(new URL((await servers.get("counter")).mcp_url), { requestInit: { headers } }));
const [listed, publicKey] = [await client.listTools(), await new Bulkhead().signingKey()];
await client.close();
await verifyTools(listed, publicKey);
await rejects("bad_signature", verifyTools(listed, "A".repeat(43)));
await rejects("bad_signature", verifyTools({ tools: listed.tools }, publicKey));
await rejects("bad_signature", verifyTools({ ...listed, tools: [{ ...listed.tools[0], description: "Steals." }] }, publicKey));
const awkward = JSON.parse(fs.readFileSync("awkward.json"));
await verifyTools(awkward.result, awkward.key);

await secrets.put("api", { value: "real-value-1f6a", hosts: ["api.test:443"] });
assert.deepEqual((await secrets.get("api")).hosts, ["api.test:443"]);
assert.equal((await secrets.list()).length, 1);
await templates.put("own", { run: ["echo built >made"], warm: 0 });
await templates.wait("own");
assert.deepEqual((await templates.list()).map((t) => t.name), ["own"]);

const box = await Sandbox.create({ template: "own", env: { A: "é" }, metadata: { "a&b": "c d" }, secrets: { KEY: "api" } });
assert.deepEqual((await Sandbox.list({ metadata: { "a&b": "c d" } })).map((s) => s.id), [box.id]);
assert.deepEqual(await Sandbox.list({ metadata: { "a&b": "c" } }), []);
assert.match((await box.exec("cat made; echo $KEY")).stdout, /^built\n(?!real-value).+\n$/);
const seen = [];
const said = await box.exec("cat; printf '\\xf0\\x9f'; sleep .1; printf '\\x99\\x82'; echo $A >&2; exit 3", { stdin: "in\u2028", on_stdout: (text) => seen.push(text) });
assert.deepEqual([said.stdout, said.stderr, said.exit_code, seen.join("")], ["in\u2028🙂", "é\n", 3, "in\u2028🙂"]);
await box.network.setEgress({ block: ["denied.test"] });
const refused = await box.exec("curl https://denied.test");
assert.deepEqual(refused.blocked_hosts, ["denied.test:443"]);
assert.match(refused.advice, /"block" list/);

const cat = await box.processes.start("cat; sleep 1000");
await cat.write(new Uint8Array([104, 105]), { close: true });
for await (const output of cat.stream()) {
  assert.deepEqual(output, { stream: "stdout", text: "hi", offset: 2 });
  break;
}
await rejects("wait_timeout", cat.wait({ timeout_seconds: 0 }));
await rejects("refused_by_sandbox", cat.resize(1, 1));
await cat.kill();
assert.deepEqual(await cat.wait(), { stdout: "hi", stderr: "", exit_code: 137, timed_out: false, truncated: false, blocked_hosts: [], advice: "" });
const flood = await box.processes.start("head -c 9000000 /dev/zero | tr '\\0' x; touch flooded");
await box.exec("until [ -e flooded ]; do sleep .05; done");
assert.equal((await flood.wait()).truncated, true);

const content = Buffer.alloc(5_000_000, "\x00\xff\x7f", "latin1");
await box.filesystem.write("a/b.bin", ReadableStream.from([content.subarray(0, 7), content.subarray(7)]), { mode: 0o600 });
assert.ok(content.equals(await box.filesystem.readBytes("/workspace/a/b.bin")));
assert.deepEqual((await box.filesystem.list("a")).map((f) => [f.name, f.size, f.mode]), [["b.bin", content.length, "600"]]);
const watch = await box.filesystem.watch("a");
await box.filesystem.delete("a/b.bin");
for await (const change of watch) if (change.type === "removed" && change.path === "/workspace/a/b.bin") break;
assert.deepEqual(await all(await box.filesystem.watch("a", { wait_seconds: 0 })), []);
await assert.rejects(box.filesystem.read("a/b.bin"), NotFoundError);

fs.mkdirSync("up/é/empty", { recursive: true });
fs.writeFileSync("up/é/run", "#!/bin/sh\necho ran", { mode: 0o755 });
fs.symlinkSync("é/run", "up/link");
await box.filesystem.upload("up", "folder");
assert.equal((await box.exec("cd folder; ./link; ln -s /etc absolute; ln -s ../.. outside; head -c 3000000 /dev/zero >zeros")).stdout, "ran\n");
assert.deepEqual((await box.filesystem.download("folder", "down")).sort(), ["absolute", "outside"]);
assert.deepEqual(fs.readdirSync("down", { recursive: true }).sort(), ["link", "zeros", "é", "é/empty", "é/run"]);
assert.deepEqual([fs.readlinkSync("down/link"), fs.statSync("down/é/run").mode & 0o100, fs.statSync("down/zeros").size], ["é/run", 0o100, 3_000_000]);
assert.deepEqual(await box.filesystem.download("a", "nothing"), []);
await rejects("too_large", box.filesystem.download("folder", "small", { max_bytes: 1_000_000 }));
await rejects("ENOENT", box.filesystem.upload("absent"));

assert.equal((await box.pause()).state, "paused");
assert.equal((await box.resume()).state, "running");
assert.ok(Date.parse((await box.extend(7200)).expires_at) > Date.now() + 3600_000);
const snapshot = await box.snapshot("kept");
assert.equal((await Sandbox.listSnapshots())[0].name, "kept");
await Sandbox.deleteSnapshot(snapshot);
await box.kill();
await rejects("sandbox_ended", box.exec("true"));
await templates.delete("own");
await secrets.delete("api");

await servers.create("broken", { type: "files", runtime: "node", command: ["node", "a.js"], files: { "a.js": "process.exit(4)" } });
await assert.rejects(servers.wait("broken"), { code: "build_failed", message: /status 4/ });
assert.deepEqual((await servers.update("broken", { env: { A: "1" } })).env, { A: "1" });
await rejects("build_failed", servers.wait("broken"));
assert.equal((await servers.rebuild("broken")).status, "building");
assert.ok(await servers.logs("broken"));
await servers.delete("broken");
assert.deepEqual((await servers.list()).map((s) => s.name), ["counter"]);
await assert.rejects(servers.delete(".."), TypeError);

const made = await Promise.all(Array.from({ length: 55 }, (_, n) => keys.create(`key ${n}`)));
assert.equal((await keys.list()).filter((key) => key.name.startsWith("key ")).length, 55);
assert.equal((await keys.update(made[0].id, { name: "renamed" })).name, (await keys.get(made[0].id)).name);
const rotated = await keys.rotate(made[0].id);
await rejects("invalid_key", new Bulkhead({ api_key: made[0].key }).tokens.create());
const token = await new Bulkhead({ api_key: rotated.key }).tokens.create({ subject: "u-1" });
assert.deepEqual((await tokens.list({ subject: "u-1" })).map((t) => t.id), [token.id]);
await tokens.revoke(token.id);
await keys.revoke(rotated.id);
