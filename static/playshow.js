// Shows what a server says in the Playground: its results, and its questions. All of it is text or a bitmap.
/* exported askPerson, showResult */
"use strict";

const MOST_CHARACTERS = 1 << 20;
const MOST_PARTS = 200;

function element(name, className, text = "", properties = {}) {
  const whole = String(text);
  const textContent = whole.length > MOST_CHARACTERS ? `${whole.slice(0, MOST_CHARACTERS)}… (${whole.length} characters)` : whole;
  return Object.assign(document.createElement(name), { className, textContent }, properties);
}

const textBox = (text) => element("pre", "schema", text, { tabIndex: 0 });
const listOf = (value) => (Array.isArray(value) ? value.slice(0, MOST_PARTS) : []);

async function showPart(part) {
  const { text, blob, mimeType } = part?.resource ?? part ?? {};
  const picture = part?.type === "image" ? part.data : String(mimeType).startsWith("image/") && blob;
  if (!picture) return textBox(text ?? JSON.stringify(part, null, 2));
  try {
    const bitmap = await createImageBitmap(new Blob([Uint8Array.from(atob(picture), (c) => c.charCodeAt(0))]));
    const canvas = element("canvas", "picture", "", { width: bitmap.width, height: bitmap.height, role: "img", ariaLabel: "An image from the server" });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    return canvas;
  } catch {
    return element("p", "muted", "An image that can't be shown.");
  }
}

// A link to where a server or Bulkhead sends the person, with all of its address in sight.
function showAddress(address) {
  const web = ["http:", "https:"].includes(URL.parse(address)?.protocol);
  return web ? element("a", "mono", URL.parse(address).href, { href: address, target: "_blank", rel: "noreferrer" }) : textBox(address);
}

// Returns the elements for a reply to a tool's call, a resource's read or a prompt's.
async function showResult({ result, error }, text) {
  const shown = error ? [textBox(error.message), ...listOf(error.data?.elicitations).map((asked) => showAddress(asked?.url))] : [];
  shown.push(...[...listOf(result?.content), ...listOf(result?.contents)].map(showPart));
  shown.push(...listOf(result?.messages).flatMap((message) => [element("p", "hint", message?.role), showPart(message?.content)]));
  if (!shown.length && result?.structuredContent) shown.push(textBox(JSON.stringify(result.structuredContent, null, 2)));
  const whole = element("details", "");
  whole.append(element("summary", "hint", "The whole reply"), textBox(text));
  return [...(await Promise.all(shown)), whole];
}

// Returns the control for one property of an elicitation's schema, and a function that reads it.
function controlFor(schema) {
  const many = schema.type === "array";
  const of = (many ? schema.items : schema) ?? {};
  const choices = [
    ...listOf(of.enum).map((value, i) => [value, of.enumNames?.[i] ?? value]),
    ...listOf(of.oneOf ?? of.anyOf).map((choice) => [choice?.const, choice?.title ?? choice?.const]),
    ...(schema.type === "boolean" ? [[true, "Yes"], [false, "No"]] : []),
  ];
  if (choices.length > 0) {
    const select = element("select", "", "", { multiple: many });
    if (!many) select.append(new Option("Not set", ""));
    select.append(...choices.map(([value, label], i) => new Option(label, i, false, [schema.default].flat().includes(value))));
    const chosen = () => [...select.selectedOptions].filter(({ value }) => value !== "").map(({ value }) => choices[value][0]);
    return [select, () => (many && chosen().length > 0 ? chosen() : chosen()[0])];
  }
  const numeric = ["number", "integer"].includes(schema.type);
  const type = numeric ? "number" : ({ email: "email", uri: "url", date: "date" }[schema.format] ?? "text");
  const input = element("input", "", "", { type, value: schema.default ?? "", step: schema.type === "integer" ? 1 : "any", min: schema.minimum ?? "", max: schema.maximum ?? "" });
  return [input, () => (input.value === "" ? undefined : numeric ? input.valueAsNumber : input.value)];
}

// Puts an elicitation to the person in a form of its own, and resolves to their answer.
function askPerson(within, { message, url, requestedSchema }) {
  const form = document.getElementById("question").content.firstElementChild.cloneNode(true);
  const fields = form.querySelector(".asked");
  fields.append(element("p", "prose", message), ...(url ? [showAddress(url)] : []));
  const readers = listOf(Object.entries(requestedSchema?.properties ?? {})).map(([name, schema]) => {
    const [control, read] = controlFor(schema ?? {});
    Object.assign(control, { name: `answer.${name}`, required: listOf(requestedSchema.required).includes(name) });
    const label = element("label", "field", `${schema?.title ?? name}${control.required ? "" : " (optional)"}`);
    label.append(control, element("span", "hint", schema?.description));
    fields.append(label);
    return () => [name, read()];
  });
  within.append(form);
  form.scrollIntoView({ block: "nearest" });
  return new Promise((answer) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const action = event.submitter.value;
      answer({ action, ...(action === "accept" && !url && { content: Object.fromEntries(readers.map((read) => read())) }) });
      form.remove();
    });
  });
}
