// Sandboxes and MCP servers on a Bulkhead server. It reads BULKHEAD_URL and BULKHEAD_API_KEY.
export { BulkheadError, type Connection, NotFoundError, type Schemas } from "./connection.js";
export type { Content, FileChange, FileInfo, Filesystem, Watch } from "./files.js";
export { Bulkhead, type Keys, type Patch, type Secrets, type Servers, type Templates, type Tokens } from "./manage.js";
export type { ExecResult, Listeners, Output, Process, Processes, ProcessInfo } from "./processes.js";
export { type CreateOptions, type ExecOptions, type Network, Sandbox, type SandboxInfo, type Snapshot } from "./sandbox.js";
export { SIGN_TOOLS, verifyTools } from "./signed.js";
