// Calls one tool with the official TypeScript client and prints the result's text.
// Usage: MCP_KEY=... node call.mjs URL [TOOL ARGUMENTS_JSON]
// With no tool, it prints how long each list is.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import dns from "node:dns";

// Many resolvers don't know that every name under .localhost is loopback.
const lookup = dns.lookup;
dns.lookup = (name, ...rest) => lookup(name.endsWith(".localhost") ? "127.0.0.1" : name, ...rest);

const [url, name, args] = process.argv.slice(2);
const transport = new StreamableHTTPClientTransport(new URL(url), {
  requestInit: { headers: { Authorization: `Bearer ${process.env.MCP_KEY}` } },
});
const client = new Client({ name: "typescript-client", version: "1" });
await client.connect(transport);
const { tools } = await client.listTools();
if (name && !tools.some((tool) => tool.name === name)) throw new Error(`${name} is not listed`);
const lengths = async () =>
  [tools, (await client.listPrompts()).prompts, (await client.listResources()).resources, (await client.listResourceTemplates()).resourceTemplates].map((list) => list.length);
const result = name ? await client.callTool({ name, arguments: JSON.parse(args) }) : { content: [{ text: (await lengths()).join(" ") }] };
await transport.terminateSession();
await client.close();
if (result.isError) throw new Error(JSON.stringify(result));
process.stdout.write(result.content.map((part) => part.text ?? "").join(""));
