// The Playground's MCP client, for one server. It knows nothing of the page.
/* exported PlayClient */
"use strict";

class Refusal extends Error {
  constructor(status, problem) {
    super(problem.detail ?? problem.error?.message ?? `Status ${status}`);
    this.status = status;
  }
}

class PlayClient {
  static revision = "2025-11-25";

  // url is the server's, and tokens is where the dashboard hands out the person's tokens. hear gets
  // each notification and request of the server's, and returns the answer to a request.
  constructor({ url, tokens, person }, hear) {
    Object.assign(this, { url, tokens, hear, slot: `playground ${person} ${url}` });
    // The token and the session outlast a change of tool, and end with the browser's tab.
    this.kept = JSON.parse(sessionStorage.getItem(this.slot) ?? "{}");
  }

  keep(change) {
    sessionStorage.setItem(this.slot, JSON.stringify(Object.assign(this.kept, change)));
  }

  async fetch(address, options) {
    const response = await fetch(address, { ...options, redirect: "manual" });
    if (response.type === "opaqueredirect") throw new Error("You were signed out. Sign in again in another tab, then call again.");
    if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
    return response;
  }

  send(body, options) {
    const session = this.kept.session ? { "Mcp-Session-Id": this.kept.session, "MCP-Protocol-Version": this.kept.revision } : {};
    const headers = { Authorization: `Bearer ${this.kept.token}`, "Content-Type": "application/json", Accept: "application/json, text/event-stream", ...session };
    return this.fetch(this.url, { method: "POST", headers, body, ...options });
  }

  tell(message, options) {
    return this.send(JSON.stringify({ jsonrpc: "2.0", ...message }), options);
  }

  // Yields a response's messages as text.
  async *messages(response) {
    if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) return yield await response.text();
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      yield* lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5).trim()).filter(Boolean);
    }
  }

  // Returns the reply, and the text that it came as. A question doesn't hold up what follows it.
  async reply(response) {
    for await (const text of this.messages(response)) {
      const message = JSON.parse(text);
      if (!message.method) return [message, text];
      const answer = this.hear(message);
      // If the answer can't be sent, the call fails by itself.
      if ("id" in message) Promise.resolve(answer).then((given) => this.tell({ id: message.id, ...given })).catch(() => {});
    }
    throw new Error("The connection ended before the reply.");
  }

  async connect(signal) {
    if (!this.kept.token) this.keep(await (await this.fetch(this.tokens, { method: "POST", headers: { Accept: "application/json" }, signal })).json());
    if (this.kept.session) return;
    const params = { protocolVersion: PlayClient.revision, capabilities: { elicitation: { form: {}, url: {} } }, clientInfo: { name: "Playground", version: "1" } };
    const response = await this.tell({ id: 0, method: "initialize", params }, { signal });
    const [{ result, error }] = await this.reply(response);
    if (error) throw new Error(error.message);
    this.keep({ session: response.headers.get("Mcp-Session-Id"), revision: result.protocolVersion });
    await this.tell({ method: "notifications/initialized" });
  }

  // members are those of the request's params. They stay text all the way, so that a big number keeps its digits.
  async request(method, members, signal, connected, again = true) {
    const id = Date.now();
    try {
      await this.connect(signal);
      connected();
      return await this.reply(await this.send(`{"jsonrpc":"2.0","id":${id},"method":"${method}","params":{${members},"_meta":{"progressToken":${id}}}}`, { signal }));
    } catch (error) {
      // Hanging up is not cancelling: the gateway would keep the reply for the client's return.
      if (signal.aborted && this.kept.session) await this.tell({ method: "notifications/cancelled", params: { requestId: id, reason: "Cancelled in the Playground" } });
      // An expired token or session reached no server, so the request can be sent again.
      if (!again || ![401, 404].includes(error.status)) throw error;
      this.keep({ session: null, token: error.status === 401 ? null : this.kept.token });
      return this.request(method, members, signal, connected, false);
    }
  }

  async endSession() {
    if (this.kept.session) await this.send(null, { method: "DELETE" }).catch(() => {}); // It may have ended already.
    this.keep({ session: null });
  }
}
