// Keeps a page as a reload would show it. The page is fetched again every few seconds, and only what
// differs is changed. What the person is editing, and what a script has drawn (data-own), is left alone.
/* global Idiomorph, isEdited, isLeaving, prepare, showClocks, toast */
"use strict";

const LEAST_PAUSE_MS = 2000;
// A page that is slow to make is asked for less often.
const PAUSES_PER_FETCH = 10;
// With these inputs a form vouches for what the person has read. A new one never slips in unread.
const VOUCHING = '#page [name="digest"], #page [name="read-only"], #page [type="hidden"][name="hosts"], #page [data-vouches]';

// Parts that an answer to the person's own request has replaced, which the page's address knows nothing of.
const answered = new WeakSet();
document.addEventListener("htmx:afterSwap", ({ target }) => target.closest("[data-own]") || answered.add(target.closest("form") ?? target));

function staysAsItIs(old, fresh) {
  if (!(old instanceof Element)) return false;
  if (old.matches("[data-own]")) return old.dataset.own === fresh.dataset.own;
  if (old.matches("[data-keeps-rows]")) return fresh.id === old.id;
  if (old.matches("form")) return old.getAttribute("action") === fresh.getAttribute("action") && (answered.has(old) || isEdited(old));
  return answered.has(old) || (old.matches("[form]") && old.getAttribute("form") === fresh.getAttribute("form") && isEdited(old.form));
}

function morph(old, fresh) {
  Idiomorph.morph(old, [...fresh.childNodes], {
    morphStyle: "innerHTML",
    callbacks: {
      beforeNodeMorphed: (from, to) => !staysAsItIs(from, to),
      // What is unfolded, and which client's settings are shown, is the person's choice.
      beforeAttributeUpdated: (name, element) => name !== "open" && !(name === "checked" && !element.form),
    },
  });
}

function inUse(region) {
  const selection = getSelection();
  return (!selection.isCollapsed && selection.containsNode(region, true)) || region.querySelector("dialog[open], form.htmx-request, button.htmx-request, .refused:focus");
}

// In a list of things to decide, no row takes another's place. One that is over keeps its room, without
// its buttons, and new ones go last. The list closes up only when none is left or nobody is looking.
function mergeRows(list, fresh) {
  const rows = [...list.querySelectorAll(":scope > [id]")];
  const next = new Map([...fresh.querySelectorAll(":scope > [id]")].map((row) => [row.id, row]));
  const longOver = (row) => Date.now() - row.dataset.overSince > 5000;
  const closesUp = document.hidden || (next.size === 0 && rows.every(longOver));
  for (const row of rows) {
    const same = next.get(row.id);
    next.delete(row.id);
    row.style.minHeight = `${row.offsetHeight}px`;
    if (!same && closesUp) {
      row.remove();
    } else if (!same && !row.querySelector("dialog[open], .htmx-request")) {
      row.dataset.overSince ??= Date.now();
      row.querySelector("[data-ends]").replaceChildren();
      row.querySelector(".decision:not([data-over])")?.replaceChildren("It no longer waits: it was decided elsewhere, or its time ran out.");
    } else if (same && !inUse(row) && !row.querySelector("[data-over], :focus-visible")) {
      morph(row, same);
    }
  }
  // What is not a row is about the list as a whole, and may be kept if it is the same.
  const notes = (of) => [...of.querySelectorAll(":scope > :not([id])")];
  const [old, now] = [notes(list), notes(fresh)];
  if (next.size > 0 || old.map((e) => e.outerHTML).join() !== now.map((e) => e.outerHTML).join()) {
    old.forEach((note) => note.remove());
    list.append(...next.values(), ...now);
  }
}

function reloadUnlessEditing() {
  if ([...document.forms].some(isEdited)) document.getElementById("outdated").hidden = false;
  else location.reload();
}

const parse = (html) => new DOMParser().parseFromString(html, "text/html");
let shown;
let asked = 0;

function show(html) {
  const fresh = parse(html);
  const all = (of, selector, property) => [...of.querySelectorAll(selector)].map((element) => element.getAttribute(property));
  const [page, next] = [document, fresh].map((of) => of.getElementById("page"));
  if (!next || all(next, "script", "src").join() !== all(page, "script", "src").join()) return reloadUnlessEditing();
  showClocks(fresh);
  document.dispatchEvent(new Event("live:beforeUpdate"));
  for (const list of page.querySelectorAll("[data-keeps-rows]")) mergeRows(list, fresh.getElementById(list.id).cloneNode(true));
  if (html !== shown && !inUse(page)) {
    const read = new Set(all(document, VOUCHING, "value"));
    const unread = read.size > 0 && all(fresh, VOUCHING, "value").some((value) => !read.has(value));
    document.getElementById("outdated").hidden = !unread;
    if (!unread) morph(page, next);
    const [sections, now] = [document, fresh].map((of) => of.getElementById("sections"));
    if (sections && now) morph(sections, now);
    document.body.toggleAttribute("data-only-reads", "onlyReads" in fresh.body.dataset);
    shown = html;
  }
  htmx.process(page);
  prepare();
  document.dispatchEvent(new Event("live:updated"));
}

// Returns the page's HTML as it is now, which may be newer than what could be shown.
async function updatePage() {
  const turn = ++asked;
  const response = await fetch(document.body.dataset.live, { headers: { "HX-Request": "true" } });
  const html = await response.text();
  if (response.status >= 500 || response.status === 429) throw new Error(html);
  if (turn !== asked || isLeaving()) return html;
  if (response.status === 200) show(html);
  else reloadUnlessEditing(); // It is gone, or no longer this person's to see.
  return html;
}

const updateQuietly = () => updatePage().catch(() => toast("Bulkhead is not answering. What you see may be out of date."));

// The server sends this event when it knows that the page has changed.
document.addEventListener("live:now", ({ target }) => {
  target.closest("dialog")?.close();
  setTimeout(updateQuietly);
});

// Such a link leads to this page with another query, and what the page has open stays open.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-within-page]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", (document.body.dataset.live = link.href));
  updateQuietly();
});

const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

(async () => {
  const looked = () => new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  for (let took = 0; document.body.dataset.live; ) {
    await pause(Math.max(LEAST_PAUSE_MS, Math.min(took, 3000) * PAUSES_PER_FETCH));
    const began = performance.now();
    if (!isLeaving()) await updateQuietly();
    took = performance.now() - began;
    if (document.hidden) await looked().then(() => (took = 0));
  }
})();
