// Writes an MCP server in a sandbox, tries it, forks it, and makes it a hosted server.
// It needs BULKHEAD_URL, an admin key in BULKHEAD_API_KEY, and `npm install @modelcontextprotocol/sdk`.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { Bulkhead, Sandbox } from "bulkhead";

const SERVER = `
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

let count = 0;

async function serve(transport) {
  const server = new McpServer({ name: "counter", version: "1" });
  server.registerTool("increment", {}, () => ({ content: [], structuredContent: { count: ++count } }));
  await server.connect(transport);
  return transport;
}

if (process.argv[2] === "stdio") await serve(new StdioServerTransport());
else createServer(async (...exchange) => (await serve(new StreamableHTTPServerTransport({}))).handleRequest(...exchange)).listen(8000);
`;

async function increment(url: string): Promise<number> {
  const client = new Client({ name: "example", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  const result = await client.callTool({ name: "increment" });
  await client.close();
  return (result.structuredContent as { count: number }).count;
}

await using sandbox = await Sandbox.create({ allow: ["@packages"] });
const installed = await sandbox.exec("npm install @modelcontextprotocol/sdk", { timeout_seconds: 300 });
if (installed.exit_code !== 0) throw new Error(installed.stderr + installed.advice);
await sandbox.filesystem.write("server.mjs", SERVER);
await sandbox.processes.start("node server.mjs http");
await sandbox.network.waitForPort(8000, { timeout_seconds: 300 });
const url = await sandbox.previewUrl(8000, "/mcp");
console.log("The sandbox counts", await increment(url));

// A fork has the running server, and then goes its own way.
await using copy = await sandbox.fork();
console.log("Its fork counts", await increment(await copy.previewUrl(8000, "/mcp")));
console.log("The sandbox counts", await increment(url));

await Sandbox.promote(await copy.snapshot(), "counter", ["node", "server.mjs", "stdio"]);
const { tools } = await new Bulkhead().servers.wait("counter");
console.log("The hosted server has", ...tools.map((tool) => tool.name));
