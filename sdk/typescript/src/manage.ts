// Servers, templates, keys, tokens and secrets. Their fields are those of the REST API.
import { type Api, BulkheadError, connect, type Connection, pages, poll, reply, type Schemas } from "./connection.js";

type Server = Schemas["Server"];
type Template = Schemas["Template"];
type Key = Schemas["Key"];
type Secret = Schemas["Secret"];
type Definition = Schemas["Definition"];

/** A JSON merge patch, in which null brings a field back to its default. */
export type Patch<T> = { [Field in keyof T]?: (T[Field] extends unknown[] | undefined ? T[Field] : Patch<T[Field]>) | null };

const BUILD_SECONDS = 1200;

async function built<T extends Server | Template>(name: string, get: () => Promise<T>, timeoutSeconds: number, why: (failed: T) => string | undefined): Promise<T> {
  const result = await poll(get, ({ status }) => status !== "building", timeoutSeconds, `${name} is still being built`);
  if (result.status !== "ready") throw new BulkheadError(`The status of ${name} is ${result.status}. ${why(result) ?? ""}`.trim(), `build_${result.status}`);
  return result;
}

/** Hosted MCP servers. */
export class Servers {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  list(): Promise<Server[]> {
    return pages((cursor) => this.#api.GET("/api/v1/servers", { params: { query: { cursor } } }));
  }

  get(name: string): Promise<Server> {
    return reply(this.#api.GET("/api/v1/servers/{name}", { params: { path: { name } } }));
  }

  /** Adds one, and starts its build. */
  create(name: string, source: Definition["source"], definition: Omit<Definition, "name" | "source"> = {}): Promise<Server> {
    return reply(this.#api.POST("/api/v1/servers", { body: { ...definition, name, source } }));
  }

  /** Changes the fields that are given. */
  update(name: string, patch: Patch<Definition>): Promise<Server> {
    const headers = { "Content-Type": "application/merge-patch+json" };
    return reply(this.#api.PATCH("/api/v1/servers/{name}", { params: { path: { name } }, headers, body: patch as Record<string, never> }));
  }

  /** Installs it again from its lock. */
  rebuild(name: string): Promise<Server> {
    return reply(this.#api.POST("/api/v1/servers/{name}/rebuild", { params: { path: { name } } }));
  }

  /** Returns it once its newest build is ready, and throws if that fails or waits for review. */
  wait(name: string, { timeout_seconds = BUILD_SECONDS } = {}): Promise<Server> {
    return built(name, () => this.get(name), timeout_seconds, (failed) => failed.error);
  }

  /** Returns the log of its build, and those of its sandboxes. */
  logs(name: string): Promise<Schemas["Logs"]> {
    return reply(this.#api.GET("/api/v1/servers/{name}/logs", { params: { path: { name } } }));
  }

  async delete(name: string): Promise<void> {
    await this.#api.DELETE("/api/v1/servers/{name}", { params: { path: { name } } });
  }
}

/** What sandboxes start with. */
export class Templates {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  list(): Promise<Template[]> {
    return pages(() => this.#api.GET("/api/v1/templates"));
  }

  get(name: string): Promise<Template> {
    return reply(this.#api.GET("/api/v1/templates/{name}", { params: { path: { name } } }));
  }

  /** Makes or replaces one, and starts its build. */
  put(name: string, definition: Omit<Schemas["TemplateRequest"], "name"> = {}): Promise<Template> {
    return reply(this.#api.PUT("/api/v1/templates/{name}", { params: { path: { name } }, body: definition }));
  }

  /** Returns it once its newest build is ready, and throws if that fails. */
  wait(name: string, { timeout_seconds = BUILD_SECONDS } = {}): Promise<Template> {
    return built(name, () => this.get(name), timeout_seconds, (failed) => failed.failure?.reason);
  }

  async delete(name: string): Promise<void> {
    await this.#api.DELETE("/api/v1/templates/{name}", { params: { path: { name } } });
  }
}

/** Secrets, whose values can be stored and never read. */
export class Secrets {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  list(): Promise<Secret[]> {
    return pages(() => this.#api.GET("/api/v1/secrets"));
  }

  get(name: string): Promise<Secret> {
    return reply(this.#api.GET("/api/v1/secrets/{name}", { params: { path: { name } } }));
  }

  /** Stores one, such as with `value` and `hosts`. Of one that exists, the other fields stay. */
  put(name: string, fields: Schemas["SecretRequest"]): Promise<Secret> {
    return reply(this.#api.PUT("/api/v1/secrets/{name}", { params: { path: { name } }, body: fields }));
  }

  async delete(name: string): Promise<void> {
    await this.#api.DELETE("/api/v1/secrets/{name}", { params: { path: { name } } });
  }
}

/** API keys, by their IDs. */
export class Keys {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  list(): Promise<Key[]> {
    return pages((cursor) => this.#api.GET("/api/v1/keys", { params: { query: { cursor } } }));
  }

  get(id: string): Promise<Key> {
    return reply(this.#api.GET("/api/v1/keys/{id}", { params: { path: { id } } }));
  }

  /** Makes one. Only this reply has its token, in `key`. */
  create(name: string, fields: Omit<Schemas["KeyRequest"], "name"> = {}): Promise<Key & { key: string }> {
    return reply(this.#api.POST("/api/v1/keys", { body: { ...fields, name } })) as Promise<Key & { key: string }>;
  }

  /** Changes the fields that are given. */
  update(id: string, fields: Schemas["KeyEdit"]): Promise<Key> {
    return reply(this.#api.PATCH("/api/v1/keys/{id}", { params: { path: { id } }, body: fields }));
  }

  /** Gives it a new token. The old one works for the overlap. */
  rotate(id: string, { overlap_seconds = 0 } = {}): Promise<Key & { key: string }> {
    return reply(this.#api.POST("/api/v1/keys/{id}/rotate", { params: { path: { id } }, body: { overlap_seconds } })) as Promise<Key & { key: string }>;
  }

  /** Ends it, and its tokens. */
  async revoke(id: string): Promise<void> {
    await this.#api.DELETE("/api/v1/keys/{id}", { params: { path: { id } } });
  }
}

/** Short-lived tokens of the key that asks. */
export class Tokens {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** Makes one, such as for a subject. Only this reply has it, in `token`. */
  create(fields: Schemas["TokenRequest"] = {}): Promise<Schemas["Token"]> {
    return reply(this.#api.POST("/api/v1/tokens", { body: fields }));
  }

  /** Returns those that still work. */
  list(filter: { key_id?: string; subject?: string } = {}): Promise<Schemas["IssuedToken"][]> {
    return pages((cursor) => this.#api.GET("/api/v1/tokens", { params: { query: { ...filter, cursor } } }));
  }

  async revoke(id: string): Promise<void> {
    await this.#api.DELETE("/api/v1/tokens/{id}", { params: { path: { id } } });
  }
}

/** A tenant, as its key sees it. All but tokens and the signing key need an admin key. */
export class Bulkhead {
  readonly servers: Servers;
  readonly templates: Templates;
  readonly secrets: Secrets;
  readonly keys: Keys;
  readonly tokens: Tokens;
  readonly #api: Api;

  constructor(connection?: Connection) {
    const api = connect(connection);
    this.servers = new Servers(api);
    this.templates = new Templates(api);
    this.secrets = new Secrets(api);
    this.keys = new Keys(api);
    this.tokens = new Tokens(api);
    this.#api = api;
  }

  /** Returns the key for `verifyTools`. Fetch it once and keep it, or it proves nothing. */
  async signingKey(): Promise<string> {
    return (await reply(this.#api.GET("/api/v1/signing-key"))).public_key;
  }
}
