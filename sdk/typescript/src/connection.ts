// Sends requests, whose paths and fields the compiler checks against the OpenAPI file.
import { setTimeout as sleep } from "node:timers/promises";
import createClient, { type Client } from "openapi-fetch";
import type { components, paths } from "./openapi.js";

/** The REST API's objects, by name. */
export type Schemas = components["schemas"];

/** Where Bulkhead is. By default these are BULKHEAD_URL and BULKHEAD_API_KEY. */
export interface Connection {
  url?: string;
  api_key?: string;
}

/** A request that failed. `code` is stable, and `status` is undefined if no reply came. */
export class BulkheadError extends Error {
  override name = "BulkheadError";

  constructor(
    message: string,
    readonly code: string,
    readonly status?: number,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Something that is not there, or a sandbox that has ended. */
export class NotFoundError extends BulkheadError {
  override name = "NotFoundError";
}

export type Api = Client<paths>;

const ATTEMPTS = 3;

function failure(problem: Schemas["Problem"]): BulkheadError {
  return new (problem.status === 404 ? NotFoundError : BulkheadError)(problem.detail, problem.code, problem.status);
}

export function cutShort(what: string, cause?: unknown): BulkheadError {
  return new BulkheadError(`The connection ended before ${what} did.`, "connection_failed", undefined, { cause });
}

async function send(request: Request): Promise<Response> {
  const host = new URL(request.url).host;
  // More than one only where a repeat can't do the work twice.
  for (let left = request.headers.has("Idempotency-Key") ? ATTEMPTS : 1; ; left--) {
    let response: Response;
    try {
      response = await fetch(left > 1 ? request.clone() : request);
    } catch (cause) {
      if (left > 1) continue;
      const why = String((cause as Error).cause ?? cause);
      throw new BulkheadError(`The request to Bulkhead at ${host} failed: ${why}`, "connection_failed", undefined, { cause });
    }
    if (response.ok) return response;
    const problem = (await response.json().catch(() => null)) as Schemas["Problem"] | null;
    if (problem?.code && problem.detail) throw failure(problem);
    throw new BulkheadError(`${host} answered with status ${response.status}. Is that Bulkhead's address?`, "unexpected_reply", response.status);
  }
}

export function connect({ url, api_key }: Connection = {}): Api {
  const key = api_key || process.env.BULKHEAD_API_KEY;
  if (!key) throw new BulkheadError("Set BULKHEAD_API_KEY, or pass api_key.", "missing_key");
  const baseUrl = url || process.env.BULKHEAD_URL || "http://127.0.0.1:8080";
  const api = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${key.trim()}` }, fetch: send });
  api.use({
    onRequest({ params }) {
      // A name of dots alone, or an empty one, would lead to another route.
      for (const name of Object.values(params.path ?? {})) {
        if (/^\.*$/.test(String(name ?? ""))) throw new TypeError(`${JSON.stringify(name)} is not a name or an ID`);
      }
    },
  });
  return api;
}

/** The body of a reply. One that is not a success has been thrown already. */
export async function reply<T>(request: Promise<{ data?: T }>): Promise<T> {
  return (await request).data as T;
}

/** The items of every page of a list. */
export async function pages<T>(page: (cursor?: string) => Promise<{ data?: { items: T[]; next_cursor: string | null } }>): Promise<T[]> {
  const items: T[] = [];
  let cursor: string | undefined;
  do {
    const next = await reply(page(cursor));
    items.push(...next.items);
    cursor = next.next_cursor ?? undefined;
  } while (cursor);
  return items;
}

export type Streamed = Promise<{ response: Response }>;

/** A reply's bytes as they come. */
export async function* bytes(request: Streamed): AsyncGenerator<Uint8Array> {
  const { response } = await request;
  try {
    if (response.body) yield* response.body;
  } catch (cause) {
    throw cutShort("the reply", cause);
  }
}

/** A reply's lines of JSON as they come. One that is an error is thrown. */
export async function* events<T>(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<T> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of chunks) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.filter(Boolean)) {
      const event = JSON.parse(line) as { error?: Schemas["Problem"] };
      if (event.error) throw failure(event.error);
      yield event as T;
    }
  }
}

export async function poll<T>(ask: () => Promise<T>, done: (answer: T) => boolean, timeoutSeconds: number, what: string): Promise<T> {
  const deadline = performance.now() + timeoutSeconds * 1000;
  for (let pause = 50; ; pause = Math.min(pause * 1.5, 1000)) {
    const answer = await ask();
    if (done(answer)) return answer;
    if (performance.now() >= deadline) throw new BulkheadError(`${what} after ${timeoutSeconds} seconds.`, "wait_timeout");
    await sleep(pause);
  }
}
