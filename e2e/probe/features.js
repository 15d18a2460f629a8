// An MCP server that has every feature, and speaks only the era that ERA names.
const readline = require("node:readline");

const stateless = process.env.ERA === "stateless";
const reserved = (name) => `io.modelcontextprotocol/${name}`;
const frame = (message) => JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
const send = (message) => process.stdout.write(frame(message));
const text = (value) => ({ content: [{ type: "text", text: String(value) }] });
const refuse = (code, message) => Promise.reject({ code, message });

const received = [];
const questions = new Map();
const held = [];
const tasks = [];
const watched = new Set();
let count = 0;
let declared = {};
let listening;
let deaf = false;
let unfinished = "";

const announce = (method, params) =>
  send({ method, params: stateless ? { ...params, _meta: { [reserved("subscriptionId")]: listening } } : params });
const question = (message) => ({ method: "elicitation/create", params: { message, requestedSchema: { type: "object", properties: {} } } });

const tools = {
  count: () => text(++count),
  received: () => text(received.join("\n")),
  hold: ({ label }, { _meta }) => {
    send({ method: "notifications/progress", params: { progressToken: _meta?.progressToken, progress: 1, message: label } });
    return new Promise((resolve) => held.push(() => resolve(text(label))));
  },
  release: () => text(held.splice(0).map((resolve) => resolve()).length),
  log: ({ level }) => (send({ method: "notifications/message", params: { level, data: `logged at ${level}` } }), text("done")),
  // It asks twice, one question after the other.
  ask: async ({ label }, { requestState = "", inputResponses }) => {
    if (stateless) {
      const answers = requestState + (inputResponses?.q.action ?? "");
      if (answers.includes(",")) return text(answers);
      return { resultType: "input_required", inputRequests: { q: question(label) }, requestState: answers && answers + "," };
    }
    const once = () =>
      new Promise((resolve) => {
        const id = received.length;
        questions.set(id, ({ result, error }) => resolve(result?.action ?? error.message));
        send({ id, ...question(label) });
      });
    return text(`${await once()},${await once()}`);
  },
  touch: ({ uri }) => (watched.has(uri) && announce("notifications/resources/updated", { uri }), text(watched.has(uri))),
  grow: () => ((tools.grown = () => text("new")), announce("notifications/tools/list_changed"), text("grew")),
  link: () => ({ content: [{ type: "resource_link", name: "a", uri: "note://a" }] }),
  task: () => {
    const task = { taskId: String(tasks.length), status: "completed" };
    tasks.push(task);
    return stateless ? { resultType: "task", ...task } : { task };
  },
  // It leaves a notification half written until the next request.
  pause: () => {
    const line = frame({ method: "notifications/paused", params: { text: "🙂漢" } });
    setImmediate(() => process.stdout.write(line.slice(0, 30)));
    unfinished = line.slice(30);
    return text("paused");
  },
  hang: () => (announce("notifications/tools/list_changed"), (deaf = true), text("hung")),
  region: ({ region }) => text(region),
  "odd name/🙂": () => text("odd"),
  ["long".repeat(20)]: () => text("long"),
};

if (process.env.POLICY) {
  const sampling = { method: "sampling/createMessage", params: { messages: [], maxTokens: 1 } };
  Object.assign(tools, {
    echo: (args) => text(JSON.stringify(args)),
    run_shell_command: () => text("ran"),
    // It reverses its text, so that a result can hold what the arguments didn't.
    reverse: ({ text: given, fail }) => {
      const reversed = [...given].reverse().join("");
      send({ method: "notifications/message", params: { level: "error", data: reversed } });
      return fail ? refuse(-32000, reversed) : { ...text(reversed), structuredContent: { reversed } };
    },
    sample: (_, { inputResponses }) => {
      if (stateless) return inputResponses ? text("sampled") : { resultType: "input_required", inputRequests: { s: sampling } };
      return new Promise((resolve) => {
        questions.set(received.length, ({ error }) => resolve(text(error?.message ?? "sampled")));
        send({ id: received.length, ...sampling });
      });
    },
  });
}

const describe = (name) => ({
  name,
  inputSchema: { type: "object", properties: name === "region" ? { region: { type: "string", "x-mcp-header": "Region" } } : {} },
  annotations: { readOnlyHint: name === "received" },
  "x-unknown": "<kept>",
});
const hello = {
  instructions: "Count first.",
  capabilities: {
    tools: { listChanged: true }, prompts: {}, resources: { subscribe: true }, completions: {}, logging: {},
    ...(stateless ? { extensions: { [reserved("tasks")]: {} } } : { tasks: { list: {}, requests: { tools: { call: {} } } } }),
  },
};
const serverInfo = { name: "features", version: "1" };

const methods = {
  "tools/list": ({ cursor = "0", _meta }) => {
    const capabilities = stateless ? _meta[reserved("clientCapabilities")] : declared;
    const names = [...Object.keys(tools), ...(process.env.VARIES && capabilities.roots ? ["rooted"] : [])];
    const next = Number(cursor) + 10;
    return { tools: names.slice(Number(cursor), next).map(describe), nextCursor: next < names.length ? String(next) : undefined };
  },
  "tools/call": (params) => tools[params.name]?.(params.arguments ?? {}, params) ?? refuse(-32602, "no such tool"),
  "prompts/list": () => ({ prompts: [{ name: "greet" }] }),
  "prompts/get": ({ name }) => ({ messages: [{ role: "user", content: { type: "text", text: `prompt ${name}` } }] }),
  "resources/list": () => ({ resources: [{ name: "a", uri: "note://a" }] }),
  "resources/templates/list": () => ({ resourceTemplates: [{ name: "any", uriTemplate: "note://{name}" }] }),
  "resources/read": ({ uri }) =>
    uri.startsWith("note://") ? { contents: [{ uri, text: `${process.env.ERA} note` }] } : refuse(stateless ? -32602 : -32002, "no such note"),
  "completion/complete": ({ ref }) => ({ completion: { values: [ref.name ?? ref.uri] } }),
  "tasks/get": ({ taskId }) => tasks[taskId],
  ...(stateless
    ? {
        "server/discover": () => ({ ...hello, supportedVersions: ["2026-07-28"], _meta: { [reserved("serverInfo")]: serverInfo } }),
        "subscriptions/listen": ({ notifications }, id) => {
          listening = id;
          watched.clear();
          notifications.resourceSubscriptions?.forEach((uri) => watched.add(uri));
          announce("notifications/subscriptions/acknowledged", { notifications });
          return new Promise(() => {});
        },
      }
    : {
        initialize: ({ protocolVersion, capabilities }) => ((declared = capabilities), { ...hello, protocolVersion, serverInfo }),
        ping: () => ({}),
        "logging/setLevel": () => ({}),
        "resources/subscribe": ({ uri }) => (watched.add(uri), {}),
        "resources/unsubscribe": ({ uri }) => (watched.delete(uri), {}),
        "tasks/list": () => ({ tasks }),
      }),
};

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  received.push(line);
  const message = JSON.parse(line);
  const { id, method, params = {} } = message;
  if (!method) return questions.get(id)?.(message);
  if (id === undefined || deaf) return;
  process.stdout.write(unfinished);
  unfinished = "";
  try {
    if (!methods[method]) await refuse(-32601, "no such method");
    if (stateless !== (params._meta?.[reserved("protocolVersion")] === "2026-07-28")) await refuse(-32602, "the wrong era");
    send({ id, result: { ...(stateless && { resultType: "complete" }), ...(await methods[method](params, id)) } });
  } catch (error) {
    send({ id, error: { code: error.code ?? -32603, message: error.message } });
  }
});
