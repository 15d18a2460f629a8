// One sandbox.
import { randomUUID } from "node:crypto";
import { type Api, connect, type Connection, NotFoundError, poll, reply, type Schemas } from "./connection.js";
import { Filesystem } from "./files.js";
import { collect, encoded, type ExecResult, type Listeners, Processes } from "./processes.js";

export type SandboxInfo = Schemas["APISandbox"];
export type Snapshot = Schemas["Snapshot"];

export interface CreateOptions extends Connection, Omit<Schemas["SandboxRequest"], "snapshot" | "secrets" | "egress"> {
  snapshot?: Snapshot | string;
  /** Names a brokered secret for each of some variables, which get its placeholder. */
  secrets?: Record<string, string>;
  /** All that it may reach. "@packages" is the operator's npm and PyPI registries. */
  allow?: string[];
  idempotency_key?: string;
}

export interface ExecOptions extends Listeners, Pick<Schemas["Command"], "cwd" | "env" | "timeout_seconds"> {
  stdin?: string | Uint8Array;
}

function idOf(snapshot: Snapshot | string): string {
  return typeof snapshot === "string" ? snapshot : snapshot.id;
}

function once(key: string = randomUUID()): { "Idempotency-Key": string } {
  return { "Idempotency-Key": key };
}

/** What a sandbox may reach, and what it listens on. */
export class Network {
  readonly #api: Api;
  readonly #path: { id: string };

  constructor(api: Api, id: string) {
    this.#api = api;
    this.#path = { id };
  }

  /** Replaces the rules. "@packages" allows the operator's npm and PyPI registries. */
  async setEgress(rules: Schemas["SandboxEgress"] = {}): Promise<void> {
    await this.#api.PUT("/api/v1/sandboxes/{id}/egress", { params: { path: this.#path }, body: { default: "deny", allow: [], block: [], ...rules } });
  }

  /** Returns the TCP ports that it listens on. */
  async ports(): Promise<number[]> {
    return (await reply(this.#api.GET("/api/v1/sandboxes/{id}/ports", { params: { path: this.#path } }))).items.map((item) => item.port);
  }

  /** Returns once something listens on a port. */
  async waitForPort(port: number, { timeout_seconds = 60 } = {}): Promise<void> {
    await poll(() => this.ports(), (ports) => ports.includes(port), timeout_seconds, `Nothing listens on port ${port}`);
  }
}

/** One sandbox. With `await using`, it is killed at the end of the block. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly filesystem: Filesystem;
  readonly processes: Processes;
  readonly network: Network;
  readonly #api: Api;
  readonly #path: { id: string };

  private constructor(api: Api, { id }: SandboxInfo) {
    this.id = id;
    this.filesystem = new Filesystem(api, id);
    this.processes = new Processes(api, id);
    this.network = new Network(api, id);
    this.#api = api;
    this.#path = { id };
  }

  /** Starts a sandbox from a template or a snapshot. It reaches only what `allow` names. */
  static async create({ url, api_key, idempotency_key, snapshot, secrets, allow, ...rest }: CreateOptions = {}): Promise<Sandbox> {
    const api = connect({ url, api_key });
    const body = {
      ...rest,
      snapshot: snapshot && idOf(snapshot),
      secrets: secrets && Object.entries(secrets).map(([env, secret]) => ({ secret, env })),
      egress: allow && { allow },
    };
    return new Sandbox(api, await reply(api.POST("/api/v1/sandboxes", { params: { header: once(idempotency_key) }, body })));
  }

  /** Returns a sandbox that exists. */
  static async connect(id: string, connection?: Connection): Promise<Sandbox> {
    const api = connect(connection);
    return new Sandbox(api, await reply(api.GET("/api/v1/sandboxes/{id}", { params: { path: { id } } })));
  }

  /** Returns the running and paused sandboxes that have all of some metadata, newest first. */
  static async list({ metadata = {}, ...connection }: Connection & { metadata?: Record<string, string> } = {}): Promise<SandboxInfo[]> {
    // The usual way of writing a query leaves an object's keys unescaped.
    const querySerializer = (): string => new URLSearchParams(Object.entries(metadata).map(([key, value]): [string, string] => [`metadata[${key}]`, value])).toString();
    return (await reply(connect(connection).GET("/api/v1/sandboxes", { querySerializer }))).items;
  }

  /** Returns the snapshots, newest first. */
  static async listSnapshots(connection?: Connection): Promise<Snapshot[]> {
    return (await reply(connect(connection).GET("/api/v1/snapshots"))).items;
  }

  /** Deletes a snapshot. The sandboxes that were made from it run on. */
  static async deleteSnapshot(snapshot: Snapshot | string, connection?: Connection): Promise<void> {
    await connect(connection).DELETE("/api/v1/snapshots/{id}", { params: { path: { id: idOf(snapshot) } } });
  }

  /** Starts to build a hosted server from a snapshot's files, and returns its MCP URL. */
  static async promote(
    snapshot: Snapshot | string,
    name: string,
    command: string[],
    { url, api_key, ...definition }: Connection & Omit<Schemas["Definition"], "name" | "source"> = {},
  ): Promise<string> {
    const source = { type: "snapshot" as const, snapshot: idOf(snapshot), command };
    return (await reply(connect({ url, api_key }).POST("/api/v1/servers", { body: { ...definition, name, source } }))).mcp_url;
  }

  /** Returns its state, also after its end. */
  info(): Promise<SandboxInfo> {
    return reply(this.#api.GET("/api/v1/sandboxes/{id}", { params: { path: this.#path } }));
  }

  /** Runs a line of bash as root. */
  exec(command: string, { on_stdout, on_stderr, stdin, ...rest }: ExecOptions = {}): Promise<ExecResult> {
    const body = { ...rest, command, stdin_base64: encoded(stdin), stream: true };
    return collect(this.#api.POST("/api/v1/sandboxes/{id}/exec", { params: { path: this.#path }, body, parseAs: "stream" }), { on_stdout, on_stderr });
  }

  /** Returns a port's URL. A signed one needs no key, for an hour unless you say. */
  async previewUrl(port: number, path = "/", { signed = true, ...rest }: { signed?: boolean; expires_in_seconds?: number } = {}): Promise<string> {
    const link = await reply(this.#api.POST("/api/v1/sandboxes/{id}/preview", { params: { path: this.#path }, body: { ...rest, port, path } }));
    return signed ? link.client_url : link.private_client_url;
  }

  /** Makes it end, or pause, that many seconds from now. */
  extend(ttl_seconds: number): Promise<SandboxInfo> {
    return reply(this.#api.POST("/api/v1/sandboxes/{id}/extend", { params: { path: this.#path }, body: { ttl_seconds } }));
  }

  /** Stores it and stops it. Any use resumes it. */
  pause(): Promise<SandboxInfo> {
    return reply(this.#api.POST("/api/v1/sandboxes/{id}/pause", { params: { path: this.#path } }));
  }

  /** Starts it again. */
  resume(): Promise<SandboxInfo> {
    return reply(this.#api.POST("/api/v1/sandboxes/{id}/resume", { params: { path: this.#path } }));
  }

  /** Keeps its memory and files as they are now. It runs on. */
  snapshot(name = ""): Promise<Snapshot> {
    return reply(this.#api.POST("/api/v1/sandboxes/{id}/snapshots", { params: { path: this.#path, header: once() }, body: { name } }));
  }

  /** Starts a copy with its memory, files and processes. */
  async fork(options: { ttl_seconds?: number } = {}): Promise<Sandbox> {
    return (await this.forkMany(1, options))[0];
  }

  /** Starts several copies of one moment. */
  async forkMany(count: number, options: { ttl_seconds?: number } = {}): Promise<Sandbox[]> {
    const copies = await reply(this.#api.POST("/api/v1/sandboxes/{id}/fork", { params: { path: this.#path, header: once() }, body: { ...options, count } }));
    return copies.items.map((info) => new Sandbox(this.#api, info));
  }

  /** Ends it. This may be repeated. */
  async kill(): Promise<void> {
    await this.#api.DELETE("/api/v1/sandboxes/{id}", { params: { path: this.#path } });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill().catch((error: unknown) => {
      if (!(error instanceof NotFoundError)) throw error;
    });
  }
}
