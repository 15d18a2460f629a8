// The Playground's page: it makes a request of the form, and shows how that goes.
/* global PlayClient, askPerson, element, parse, showResult, textBox, toast, updatePage */
"use strict";

const byID = (id) => document.getElementById(id);
const client = new PlayClient(byID("session").dataset, hear);
// The request under way, if there is one.
let pending;

function say(style, words, why = "") {
  byID("result").hidden = false;
  byID("verdict").replaceChildren(element("span", `badge ${style}`, words));
  byID("why").textContent = String(why).slice(0, 1000);
}

function hear({ method, params }) {
  if (method === "notifications/progress") say("building", "Waiting", params?.message ?? `The server is at ${params?.progress}${params?.total ? ` of ${params.total}` : ""}.`);
  if (method === "notifications/message" && params?.logger === "bulkhead") say("building", "Waiting", params.data);
  if (method === "ping") return { result: {} };
  if (method !== "elicitation/create") return { error: { code: -32601, message: "The Playground can't answer that." } };
  say("building", "Waiting", "The server asks you something.");
  return askPerson(byID("content"), params ?? {}).then((result) => {
    say("building", "Calling", "The server has your answer.");
    return { result };
  });
}

function parses(text) {
  try {
    return [JSON.parse(text)];
  } catch {
    return null;
  }
}

function writeArguments(form) {
  const members = [];
  for (const field of form.querySelectorAll("[data-argument]")) {
    const { argument, kind, required } = field.dataset;
    const given = field.value !== "" || (kind === "text" && required !== undefined);
    const value = kind === "text" ? JSON.stringify(field.value) : field.value.trim();
    let fault = "";
    if (!given && required !== undefined) fault = "This is required.";
    if (given && kind === "number" && typeof parses(value)?.[0] !== "number") fault = "Enter a number.";
    if (given && !fault && !parses(value)) fault = 'Enter JSON, such as ["a", "b"].';
    field.setCustomValidity(fault);
    if (given) members.push(`${JSON.stringify(argument)}: ${value}`);
  }
  form.elements.json.value = `{${members.join(", ")}}`;
  form.elements.json.setCustomValidity("");
}

function prepareForm() {
  const form = byID("playground");
  if (form?.elements.json && !form.elements.json.value) writeArguments(form);
}

document.addEventListener("input", ({ target }) => {
  const { form } = target;
  if (form !== byID("playground") || !form?.elements.json) return;
  if (target.name !== "json") return writeArguments(form);
  for (const field of form.querySelectorAll("[data-argument]")) field.setCustomValidity("");
  target.setCustomValidity(parses(target.value) && target.value.trim().startsWith("{") ? "" : "Enter a JSON object.");
});

// A session's sandbox stays as it started, so one from before the server's last change is given up.
async function catchUp() {
  const runs = parse(await updatePage()).getElementById("session")?.dataset.runs;
  const outdated = client.kept.session && client.kept.runs !== runs;
  if (outdated) await client.endSession();
  client.keep({ runs });
  return outdated ? "The server has changed since your last call, so this one began a new session." : "";
}

async function call(form, signal) {
  const { method, name } = form.dataset;
  const members = form.elements.uri ? `"uri":${JSON.stringify(form.elements.uri.value)}` : `"name":${JSON.stringify(name)},"arguments":${form.elements.json.value}`;
  say("building", "Calling");
  const news = await catchUp();
  const began = performance.now();
  say("building", "Calling", "Connecting to a sandbox.");
  const [reply, text] = await client.request(method, members, signal, () => say("building", "Calling", "The server has not answered yet."));
  const took = `in ${Math.round(performance.now() - began)} ms`;
  byID("content").replaceChildren(...(await showResult(reply, text)));
  say(...(reply.error || reply.result?.isError ? ["failed", `Failed ${took}`] : ["ready", `Done ${took}`]), news);
}

document.addEventListener("submit", async (event) => {
  if (event.target !== byID("playground")) return;
  event.preventDefault();
  if (pending) return;
  pending = new AbortController();
  byID("cancel").hidden = false;
  byID("content").replaceChildren();
  try {
    await call(event.target, pending.signal);
  } catch (error) {
    const cancelled = pending.signal.aborted;
    byID("content").replaceChildren(...(cancelled ? [] : [textBox(error.message)]));
    say(...(cancelled ? ["", "Cancelled", "What the server had done by then stays done."] : ["failed", "Failed"]));
  }
  pending = null;
  byID("cancel").hidden = true;
  byID("result").scrollIntoView({ block: "nearest" });
});

document.addEventListener("click", async ({ target }) => {
  if (target.id === "cancel") pending?.abort();
  if (target.id === "restart") await client.endSession().then(() => toast("The next call starts a new session."));
});

document.addEventListener("live:updated", prepareForm);
prepareForm();
