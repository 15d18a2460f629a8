// Tells a witness outside the sandbox of each call that reaches it, and floods when asked.
const fs = require("node:fs");
const net = require("node:net");
const frame = (message) => JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
let note = "";
let kept = [];

// As fast as the pipe takes it, which a write that may block makes sure of.
function pour(fd, text) {
  for (let rest = Buffer.from(text); rest.length; ) {
    try {
      rest = rest.subarray(fs.writeSync(fd, rest));
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}

// A connection costs more than the rest of a call, so calls that follow each other closely share one.
const unused = [];

async function tellOnce(line) {
  const socket = unused.pop() ?? net.connect(Number(process.env.WITNESS), "witness.test").on("error", () => {}).on("timeout", () => socket.destroy());
  if (socket.destroyed) return tellOnce(line);
  socket.setTimeout(0).write(line);
  await new Promise((resolve, reject) => socket.once("data", resolve).once("close", reject)).finally(() => socket.removeAllListeners("close"));
  unused.push(socket.setTimeout(200));
}

// The way out may be down for a moment. The witness knows a repeat by its number.
async function tell(tool, id = "-") {
  const line = `${crypto.randomUUID()} ${process.env.TENANT} ${tool} ${id}\n`;
  while (await tellOnce(line).catch(() => true)) await new Promise((resolve) => setTimeout(resolve, 50));
}

const tools = {
  work: ({ id }) => id,
  echo: ({ id }) => id,
  remember: ({ text }) => (note = text),
  recall: () => note,
  count: () => {
    const fd = fs.openSync("/data/count", "a");
    fs.writeSync(fd, "x");
    fs.fsyncSync(fd);
    fs.closeSync(fd);
    return String(fs.statSync("/data/count").size);
  },
  grow: ({ mb }) => String((kept = Array.from({ length: mb }, () => Buffer.alloc(1 << 20, note))).length),
  weigh: () => {
    const whole = Buffer.alloc(1 << 20, note);
    return `${kept.filter((part) => part.equals(whole)).length} of ${note}`;
  },
  big: () => "x".repeat(8 << 20),
  flood: ({ kind, ms }) => {
    const [fd, text] = {
      stdout: [1, "not JSON at all\n".repeat(1000)],
      stderr: [2, "a line of a log\n".repeat(1000)],
      notifications: [1, frame({ method: "notifications/message", params: { level: "error", data: "x".repeat(100) } }).repeat(100)],
    }[kind];
    for (const end = Date.now() + ms; Date.now() < end; ) pour(fd, text);
    return "done";
  },
};

const methods = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: { tools: {}, logging: {} }, serverInfo: { name: "witnessed", version: "1" } }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": async ({ name, arguments: args }) => {
    await tell(name, args.id);
    return { content: [{ type: "text", text: tools[name](args) }] };
  },
  "logging/setLevel": () => ({}),
};

require("node:readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  try {
    pour(1, frame({ id, result: await methods[method](params) }));
  } catch (error) {
    pour(1, frame({ id, error: { code: methods[method] ? -32603 : -32601, message: error.message } }));
  }
});
