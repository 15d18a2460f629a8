// A sandbox's files and folders. An archive that comes from a sandbox is hostile.
import { mkdir, readdir } from "node:fs/promises";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import * as tar from "tar";
import { type Api, BulkheadError, bytes, cutShort, events, reply, type Schemas } from "./connection.js";

export type FileInfo = Schemas["File"];
export type FileChange = Schemas["FileChange"];
export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

/** The changes in a folder. Leaving a loop over it closes it. */
export interface Watch extends AsyncIterable<FileChange>, Disposable {
  close(): void;
}

const MAX_BYTES = 8 * 2 ** 30;
// Each entry counts as a block of a disk, so that empty ones are bounded too.
const ENTRY_BYTES = 4096;

/** Sends content as it is. OpenAPI calls such a body a string. */
function raw(content: Content, mediaType: string): { body: string; bodySerializer: () => Content; headers: Record<string, string>; duplex: "half" } {
  return { body: "", bodySerializer: () => content, headers: { "Content-Type": mediaType }, duplex: "half" };
}

/** A sandbox's files. A path is absolute, or relative to /workspace. */
export class Filesystem {
  readonly #api: Api;
  readonly #path: { id: string };

  constructor(api: Api, id: string) {
    this.#api = api;
    this.#path = { id };
  }

  /** Replaces a file whole or not at all, and makes its folders. */
  async write(path: string, content: Content, options: { mode?: number } = {}): Promise<void> {
    const params = { path: this.#path, query: { path, mode: options.mode?.toString(8) } };
    await this.#api.PUT("/api/v1/sandboxes/{id}/files", { params, ...raw(content, "application/octet-stream") });
  }

  /** Yields a file's content as it arrives. */
  async *stream(path: string): AsyncGenerator<Uint8Array> {
    yield* bytes(this.#api.GET("/api/v1/sandboxes/{id}/files", { params: { path: this.#path, query: { path } }, parseAs: "stream" }));
  }

  /** Returns a file's content. */
  readBytes(path: string): Promise<Buffer> {
    return buffer(this.stream(path));
  }

  /** Returns a file's content as text. */
  async read(path: string, encoding: BufferEncoding = "utf8"): Promise<string> {
    return (await this.readBytes(path)).toString(encoding);
  }

  /** Returns a folder's entries, by name. */
  async list(path = "."): Promise<FileInfo[]> {
    return (await reply(this.#api.GET("/api/v1/sandboxes/{id}/files/list", { params: { path: this.#path, query: { path } } }))).items;
  }

  /** Removes a file, or a folder and all that is in it. */
  async delete(path: string): Promise<void> {
    await this.#api.DELETE("/api/v1/sandboxes/{id}/files", { params: { path: this.#path, query: { path } } });
  }

  /** Adds what a folder of this computer holds to one of the sandbox's. */
  async upload(local: string, path = "."): Promise<void> {
    await readdir(local); // A folder that is not there is then not taken for a broken connection.
    const packed = tar.create({ cwd: local, gzip: { level: 1 }, strict: true }, ["."]);
    await this.#api.PUT("/api/v1/sandboxes/{id}/files/archive", { params: { path: this.#path, query: { path } }, ...raw(packed, "application/gzip") });
  }

  /** Adds what a folder holds to one of this computer's. Returns the names left out for leading outside it. */
  async download(path: string, local: string, { max_bytes = MAX_BYTES } = {}): Promise<string[]> {
    const opened = await this.#api.GET("/api/v1/sandboxes/{id}/files/archive", { params: { path: this.#path, query: { path } }, parseAs: "stream" });
    await mkdir(local, { recursive: true });
    const skipped: string[] = [];
    let size = 0;
    const unpack: tar.Unpack = tar.extract({
      cwd: local,
      preserveOwner: false,
      maxDecompressionRatio: Infinity, // max_bytes is the bound.
      filter(name, entry) {
        if ((size += entry.size + ENTRY_BYTES) > max_bytes) {
          unpack.abort(new BulkheadError(`The folder holds more than ${max_bytes} bytes. Raise max_bytes to take it.`, "too_large"));
          return false;
        }
        const { linkpath } = entry as tar.ReadEntry;
        if (linkpath?.startsWith("/")) skipped.push(name); // The library would make it relative.
        return !linkpath?.startsWith("/");
      },
      onwarn(_, message, about) {
        // A warning is for an entry that it refuses, and also for one that it failed to write.
        if (about.entry && !("errno" in about)) skipped.push((about.entry as tar.ReadEntry).path);
        else unpack.abort(new BulkheadError(`The folder could not be unpacked: ${message}`, "unpack_failed"));
      },
    });
    const source = Readable.from(bytes(Promise.resolve(opened)));
    // stream.pipeline fails on this kind of stream, even when all went well.
    await new Promise((resolve, reject) => source.on("error", reject).pipe(unpack).on("error", reject).on("close", resolve))
      .catch((error: Error & { tarCode?: string }) => {
        if (size > 0 || error.tarCode !== "TAR_BAD_ARCHIVE") throw error; // That is its word for an empty folder's.
      })
      .finally(() => source.destroy());
    return skipped;
  }

  /** Watches a folder. No change is missed once this has returned. */
  async watch(path = ".", options: { recursive?: boolean; wait_seconds?: number } = {}): Promise<Watch> {
    const closing = new AbortController();
    const opened = await this.#api.GET("/api/v1/sandboxes/{id}/files/watch", { params: { path: this.#path, query: { ...options, path } }, parseAs: "stream", signal: closing.signal });
    const close = (): void => closing.abort();
    return {
      close,
      [Symbol.dispose]: close,
      async *[Symbol.asyncIterator]() {
        try {
          for await (const event of events<FileChange | { done: true }>(bytes(Promise.resolve(opened)))) {
            if ("done" in event) return;
            yield event;
          }
          throw cutShort("the watch");
        } catch (error) {
          if (!closing.signal.aborted) throw error;
        }
      },
    };
  }
}
