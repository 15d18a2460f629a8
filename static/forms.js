// What every form does: it is sent once, it isn't left with edits unasked, and its lists have rows.
/* exported isEdited */
"use strict";

// A form that has been sent is sent no second time while the next page loads.
const leaving = (is) => document.documentElement.toggleAttribute("data-leaving", is);
const isLeaving = () => "leaving" in document.documentElement.dataset;

addEventListener("submit", (event) => {
  const method = event.submitter?.getAttribute("formmethod") ?? event.target.getAttribute("method");
  if (event.defaultPrevented || method !== "post" || event.target.hasAttribute("target")) return;
  if (isLeaving()) event.preventDefault();
  leaving(true);
});
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  if (detail.xhr.getResponseHeader("HX-Redirect")) leaving(true);
});
document.addEventListener("htmx:beforeRequest", (event) => {
  if (isLeaving()) event.preventDefault();
});
addEventListener("pageshow", () => leaving(false));
// The person stopped the page from loading. One navigation that gives way to another fails too, so this looks again.
window.navigation?.addEventListener("navigateerror", () => setTimeout(() => navigation.transition ?? leaving(false)));

function isChanged(control) {
  if (control.matches('[type="checkbox"], [type="radio"]')) return control.checked !== control.defaultChecked;
  if (control.matches("select")) return control.options.length > 0 && control.selectedIndex !== Math.max(0, [...control.options].findIndex((option) => option.defaultSelected));
  return control.matches("input, textarea") && control.value !== control.defaultValue;
}

// data-unsaved marks a form that came from the server with edits in it, or has gained or lost a row.
function isEdited(form) {
  return form.matches("[data-unsaved], :has([data-unsaved])") || [...form.elements].some(isChanged);
}

addEventListener("beforeunload", (event) => {
  if (!isLeaving() && [...document.querySelectorAll("form[data-guards]")].some(isEdited)) event.preventDefault();
});

function addRow(button) {
  const row = document.getElementById(button.dataset.adds).content.firstElementChild.cloneNode(true);
  // A row whose inputs have names of their own gets a key for them.
  row.innerHTML = row.innerHTML.replaceAll("ROW", `n${Date.now()}`);
  button.before(row);
  button.form.dataset.unsaved = "";
  return row;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  if ("ticks" in button.dataset) button.form.querySelectorAll(button.dataset.ticks).forEach((box) => (box.checked = true));
  if ("adds" in button.dataset) addRow(button).querySelector("input").focus();
  if ("removes" in button.dataset) {
    const row = button.closest(button.dataset.removes);
    button.form.dataset.unsaved = "";
    row.parentElement.querySelector("[data-adds]").focus();
    row.remove();
  }
});

// Lines that are pasted into a blank row become rows. In a list of names and values, they may be a .env file's.
document.addEventListener("paste", (event) => {
  let row = event.target.closest(".list-row:not(.many)");
  const inputs = () => [...row.querySelectorAll("input")];
  if (!row || inputs()[0] !== event.target || inputs().some((input) => input.value)) return;
  const pairs = inputs().length === 2;
  const lines = event.clipboardData.getData("text").split("\n").map((line) => line.trim()).filter((line) => line && !(pairs && line.startsWith("#")));
  event.preventDefault();
  lines.forEach((line, i) => {
    if (i > 0) row = addRow(row.parentElement.querySelector("[data-adds]"));
    const cells = (pairs && line.match(/^(?:export\s+)?([^=:\s]+)\s*[=:]\s*(.*)$/)?.slice(1)) || [line];
    cells.forEach((cell, column) => (inputs()[column].value = column ? cell.replace(/^'(.*)'$/, "$1") : cell));
  });
});

document.addEventListener("change", ({ target }) => {
  if (target.closest("[data-submits]")) target.form.requestSubmit();
  // A remote server has no standard input.
  const transport = target.name === "source.type" && target.form.elements["transport.type"];
  const remote = target.value === "remote";
  if (transport && remote === (transport.value === "stdio") && !target.form.elements["transport.port"].value) transport.value = remote ? "http" : "stdio";
});

// A file that is dropped on a card goes to its file input, and is sent at once.
for (const type of ["dragover", "drop"]) {
  document.addEventListener(type, (event) => {
    const zone = event.target.closest?.("[data-drops]");
    if (!zone || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (type !== "drop") return;
    const input = document.getElementById(zone.dataset.drops);
    input.files = event.dataTransfer.files;
    input.closest("details")?.setAttribute("open", "");
    input.form.requestSubmit();
  });
}

// Typing takes the place of a file that was chosen before.
document.addEventListener("input", ({ target }) => {
  const zone = target.closest("[data-drops]");
  if (zone && target.matches("textarea")) document.getElementById(zone.dataset.drops).value = "";
});

function showFirstError() {
  if (document.querySelector('[type="password"][autofocus]')) return;
  const invalid = document.querySelector('#refusal, [aria-invalid="true"], form .notice.bad');
  invalid?.closest("details")?.setAttribute("open", "");
  invalid?.focus();
}

document.addEventListener("htmx:afterSettle", ({ detail }) => {
  if (detail.xhr.status === 422) showFirstError();
});
document.addEventListener("DOMContentLoaded", showFirstError);
