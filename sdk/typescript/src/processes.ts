// Commands, and those that run in the background.
import { type Api, BulkheadError, bytes, cutShort, events, reply, type Schemas, type Streamed } from "./connection.js";

/** How a command ended, and what it printed. One that fails or times out throws nothing. */
export type ExecResult = Required<Schemas["CommandResult"]>;
export type ProcessInfo = Schemas["Process"];

/** These get output as it comes. */
export interface Listeners {
  on_stdout?: (text: string) => void;
  on_stderr?: (text: string) => void;
}

/** A piece of what a process printed. To go on after it later, stream from its offset. */
export interface Output {
  stream: "stdout" | "stderr";
  text: string;
  offset: number;
}

type Event = Partial<ExecResult> & { offset?: number; process?: ProcessInfo };

const STREAMS = ["stdout", "stderr"] as const;
const KEPT_CHARACTERS = 8 << 20;

export function encoded(data?: string | Uint8Array): string | undefined {
  return data?.length ? Buffer.from(data).toString("base64") : undefined;
}

/** Reads the events of a command or a process, and keeps the start of each stream. */
export async function collect(request: Streamed, listeners: Listeners): Promise<ExecResult> {
  const kept = { stdout: "", stderr: "" };
  let offset = 0;
  let truncated = false;
  for await (const event of events<Event>(bytes(request))) {
    const stream = STREAMS.find((name) => name in event);
    if (stream) {
      const text = event[stream] ?? "";
      truncated ||= kept[stream].length + text.length > KEPT_CHARACTERS;
      kept[stream] += text.slice(0, KEPT_CHARACTERS - kept[stream].length);
      listeners[`on_${stream}`]?.(text);
    } else if (event.offset !== undefined) {
      truncated ||= event.offset > offset;
    } else if (event.process?.running) {
      throw new BulkheadError(`The process ${event.process.id} is still running.`, "wait_timeout");
    } else {
      const { exit_code, timed_out, blocked_hosts = [], advice = "" } = event.process ?? event;
      return { ...kept, exit_code: Number(exit_code), timed_out: Boolean(timed_out), truncated: truncated || Boolean(event.truncated), blocked_hosts, advice };
    }
    offset = event.offset ?? offset;
  }
  throw cutShort("the command");
}

/** A handle on a process. A fork of its sandbox has the same process under the same ID. */
export class Process {
  readonly id: number;
  readonly pid: number;
  readonly #api: Api;
  readonly #path: { id: string; process: number };

  constructor(api: Api, sandboxId: string, info: ProcessInfo) {
    this.id = info.id;
    this.pid = info.pid;
    this.#api = api;
    this.#path = { id: sandboxId, process: info.id };
  }

  #follow(offset: number, wait_seconds?: number): Streamed {
    return this.#api.GET("/api/v1/sandboxes/{id}/processes/{process}/output", { params: { path: this.#path, query: { offset, wait_seconds } }, parseAs: "stream" });
  }

  /** Returns its state. */
  info(): Promise<ProcessInfo> {
    return reply(this.#api.GET("/api/v1/sandboxes/{id}/processes/{process}", { params: { path: this.#path } }));
  }

  /** Yields its output from an offset on, until it has ended or the time has. */
  async *stream(options: { offset?: number; wait_seconds?: number } = {}): AsyncGenerator<Output> {
    for await (const event of events<Event>(bytes(this.#follow(options.offset ?? 0, options.wait_seconds)))) {
      if (event.process) return;
      const stream = STREAMS.find((name) => name in event);
      if (stream) yield { stream, text: event[stream] ?? "", offset: event.offset ?? 0 };
    }
    throw cutShort("the process");
  }

  /** Returns how it ended, with the output that is kept. After the timeout it runs on, and this throws. */
  wait(options: Listeners & { timeout_seconds?: number } = {}): Promise<ExecResult> {
    return collect(this.#follow(0, options.timeout_seconds), options);
  }

  /** Sends it input. `close` then ends that, which on a terminal is Ctrl-D. */
  async write(data: string | Uint8Array = "", { close = false } = {}): Promise<void> {
    await this.#api.POST("/api/v1/sandboxes/{id}/processes/{process}/input", { params: { path: this.#path }, body: { stdin_base64: encoded(data), close } });
  }

  /** Sends a signal to it and its group. */
  async signal(signal = "SIGTERM"): Promise<void> {
    await this.#api.POST("/api/v1/sandboxes/{id}/processes/{process}/signal", { params: { path: this.#path }, body: { signal } });
  }

  /** Ends it and its children. */
  kill(): Promise<void> {
    return this.signal("SIGKILL");
  }

  /** Changes the size of its terminal. */
  async resize(columns: number, rows: number): Promise<void> {
    await this.#api.POST("/api/v1/sandboxes/{id}/processes/{process}/resize", { params: { path: this.#path }, body: { columns, rows } });
  }
}

/** A sandbox's background processes. */
export class Processes {
  readonly #api: Api;
  readonly #path: { id: string };

  constructor(api: Api, id: string) {
    this.#api = api;
    this.#path = { id };
  }

  /** Starts a line of bash as root. `pty` gives it a terminal. */
  async start(command: string, options: Omit<Schemas["ProcessRequest"], "command"> = {}): Promise<Process> {
    const started = await reply(this.#api.POST("/api/v1/sandboxes/{id}/processes", { params: { path: this.#path }, body: { ...options, command } }));
    return new Process(this.#api, this.#path.id, started);
  }

  /** Returns those that run and the latest that ended, oldest first. */
  async list(): Promise<ProcessInfo[]> {
    return (await reply(this.#api.GET("/api/v1/sandboxes/{id}/processes", { params: { path: this.#path } }))).items;
  }

  /** Returns a handle on one that was started earlier, by any program. */
  async connect(process: number): Promise<Process> {
    const found = await reply(this.#api.GET("/api/v1/sandboxes/{id}/processes/{process}", { params: { path: { ...this.#path, process } } }));
    return new Process(this.#api, this.#path.id, found);
  }
}
