#!/usr/bin/env node
// An MCP server with no dependencies, so that it can break the protocol's rules.
const { spawn } = require("node:child_process");
const fs = require("node:fs");
const net = require("node:net");
const os = require("node:os");
const readline = require("node:readline");

const write = (text) => process.stdout.write(text);
const frame = (message) => JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
const send = (message) => write(frame(message));
const textResult = (text) => ({ content: [{ type: "text", text: String(text) }] });
const never = () => new Promise(() => {});
const outcome = (attempt) => {
  try {
    return attempt() ?? "ok";
  } catch (error) {
    return error.code;
  }
};

const received = [];
const questions = new Map();
const held = [];
let note = "";

const tools = {
  echo: ({ text }) => text,
  remember: ({ text }) => (note = text),
  recall: () => note,
  env: ({ name }) => process.env[name] ?? "",
  about: () => JSON.stringify({ args: process.argv.slice(2), uid: process.getuid(), node: process.versions.node }),
  received: () => received.join("\n"),

  // The protocol.
  hold: ({ text }, request) => {
    const progressToken = request.params._meta?.progressToken;
    if (progressToken !== undefined) send({ method: "notifications/progress", params: { progressToken, progress: 1, message: text } });
    return new Promise((resolve) => held.push(() => resolve(text)));
  },
  held: () => held.length,
  release: () => held.splice(0).reverse().map((resolve) => resolve()).length,
  ask: ({ method, params }) =>
    new Promise((resolve) => {
      const id = `question-${received.length}`;
      questions.set(id, (answer) => resolve(JSON.stringify(answer.result ?? answer.error)));
      send({ id, method, params });
    }),
  notify: ({ method, count = 1, size = 0 }) => {
    for (let n = 0; n < count; n++) send({ method, params: { level: "info", data: "x".repeat(size), n } });
    return "sent";
  },
  big: ({ size }, { id }) => {
    // As the TypeScript SDK does, it puts the id after the result.
    write(JSON.stringify({ result: textResult("x".repeat(size)), jsonrpc: "2.0", id }) + "\n");
    return never();
  },
  raw: ({ line }, { id }) => {
    write(line.replace("$ID", id) + "\n");
    return never();
  },
  trickle: async ({ text }, { id }) => {
    for (const byte of Buffer.from(frame({ id, result: textResult(text) }))) {
      await new Promise((resolve) => process.stdout.write(Buffer.of(byte), resolve));
    }
    return never();
  },
  noise: () => {
    write('debug: hi\n\n{"level":"info"}\n');
    process.stderr.write("warning: \0\xff \x1b[31mred\x1b[0m\n");
    return "still here";
  },
  die: () => {
    fs.writeSync(2, "dying on purpose\n");
    process.exit(3);
  },

  // The sandbox.
  read: ({ path }) => outcome(() => fs.readFileSync(path, "utf8")),
  write: ({ path, text }) => outcome(() => fs.writeFileSync(path, text)),
  listen: () =>
    new Promise((resolve) => {
      const server = net.createServer((socket) => socket.on("error", () => {}).end("hello"));
      server.listen(0, "0.0.0.0", () => {
        const own = Object.values(os.networkInterfaces()).flat().find((a) => a.family === "IPv4" && !a.internal);
        resolve(`${own.address}:${server.address().port}`);
      });
    }),
  connect: ({ host, port }) =>
    new Promise((resolve) => {
      const socket = net.connect({ host, port, timeout: 2000 });
      const finish = (result) => (socket.destroy(), resolve(result));
      socket.on("data", (data) => finish(String(data)));
      socket.on("error", (error) => finish(error.code));
      socket.on("end", () => finish("closed")).on("timeout", () => finish("timeout"));
    }),
  // Each of these stops by itself well past its limit, so a missing limit fails a
  // test instead of the machine.
  fork: async ({ upTo }) => {
    for (let count = 0; count < upTo; count++) {
      const started = await new Promise((resolve) => {
        try {
          spawn("sleep", ["600"], { stdio: "ignore" }).on("spawn", () => resolve(true)).on("error", () => resolve(false));
        } catch {
          resolve(false);
        }
      });
      if (!started) return count;
    }
    return upTo;
  },
  hog: ({ megabytes }) => Array.from({ length: megabytes }, () => Buffer.alloc(1 << 20, 1)).length,
  fill: ({ megabytes }) =>
    outcome(() => {
      for (let n = 0; n < megabytes; n++) fs.appendFileSync("/tmp/fill", Buffer.alloc(1 << 20, 1));
    }),
};

const names = Object.keys(tools);
const methods = {
  initialize: ({ protocolVersion }) => {
    if (protocolVersion === "refuse") throw new Error("refused");
    return { protocolVersion, capabilities: { tools: { listChanged: true }, logging: {} }, serverInfo: { name: "probe", version: "1" } };
  },
  ping: () => ({}),
  "tools/list": ({ cursor = "0" }) => {
    const next = Number(cursor) + 10;
    return {
      tools: names.slice(Number(cursor), next).map((name) => ({ name, inputSchema: { type: "object" } })),
      nextCursor: next < names.length ? String(next) : undefined,
    };
  },
  "tools/call": async (params, request) => textResult(await tools[params.name](params.arguments ?? {}, request)),
};

write("probe is starting\n");
readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  received.push(line.slice(0, 1000));
  const message = JSON.parse(line);
  if (!message.method) return questions.get(message.id)?.(message);
  if (message.id === undefined) return;
  try {
    send({ id: message.id, result: await methods[message.method](message.params ?? {}, message) });
  } catch (error) {
    send({ id: message.id, error: { code: methods[message.method] ? -32603 : -32601, message: error.message } });
  }
});
