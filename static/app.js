// What HTML and htmx can't do alone: copying, dialogs, menus and the search box's keys.
"use strict";

let toastTimer;
function toast(message) {
  const box = document.getElementById("toast");
  box.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), 6000);
}

async function copy(button) {
  const source = button.closest(".copyable").querySelector("code");
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // Browsers offer the clipboard API only over HTTPS and on localhost.
    getSelection().selectAllChildren(source);
    if (!document.execCommand("copy")) return toast("The text is selected. Copy it with your keyboard.");
  }
  const say = (word) => {
    button.textContent = word;
    button.ariaLabel = `${word} ${button.closest(".copyable").dataset.what}`;
  };
  say("Copied");
  setTimeout(() => say("Copy"), 1500);
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(except)) menu.open = false;
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-print]")) print();
  if (target.closest("[data-reloads]")) location.reload();
  closeMenus(target);
  const button = target.closest("button");
  if (!button) return;
  if ("copy" in button.dataset) copy(button);
  if ("closes" in button.dataset) button.closest("dialog").close();
  if ("opens" in button.dataset) document.getElementById(button.dataset.opens).showModal();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const search = document.getElementById("search");
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (key === "Escape") {
    target.closest(".menu")?.querySelector("summary").focus();
    closeMenus(null);
    if (search?.contains(target)) target.blur();
  } else if (search && key === "/" && !target.matches("input, textarea, select")) {
    event.preventDefault();
    search.elements.find.select();
  } else if (step && search?.contains(target)) {
    event.preventDefault();
    const stops = [...search.querySelectorAll("input, a")];
    stops.at((stops.indexOf(target) + step) % stops.length).focus();
  }
});

// A row keeps its height when its buttons give way to the outcome.
document.addEventListener("htmx:beforeRequest", ({ target }) => {
  const row = target.closest(".approval");
  if (row) row.style.minHeight = `${row.offsetHeight}px`;
});

// A request that fails with no form to show again says why at the top of its form. An open dialog would cover that.
document.addEventListener("htmx:beforeSwap", ({ target, detail }) => {
  if (detail.xhr.status === 422 && target.closest(".decision")) Object.assign(detail, { shouldSwap: false, isError: true });
});
document.addEventListener("htmx:responseError", ({ target, detail }) => {
  const [place, message] = [target.closest(".decision") ?? target.closest("dialog")?.parentElement ?? target.closest("form, [data-shows-refusals]"), detail.xhr.responseText.slice(0, 400)];
  target.closest("dialog")?.close();
  if (!place || detail.requestConfig.verb !== "post") return toast(message);
  const notice = Object.assign(document.createElement("p"), { className: "notice bad refused", role: "alert", tabIndex: -1, textContent: message });
  place.querySelector(".refused")?.remove();
  place.prepend(notice);
  notice.focus();
});
document.addEventListener("htmx:sendError", () => toast("Bulkhead is not answering. What you see may be out of date."));

// People report a failure by the time on their own clock.
function showClocks(within) {
  for (const clock of within.querySelectorAll("time[data-clock]")) {
    clock.textContent = new Date(clock.dateTime).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });
    delete clock.dataset.clock;
  }
}

// This runs again whenever the page has been brought up to date.
function prepare() {
  showClocks(document);
  for (const control of document.querySelectorAll('[data-only-reads] main form[method="post"]:not(.permitted) :is(input, select, textarea)')) control.disabled = true;
}
prepare();

// Reloading must not repeat a form's POST, or the notice that followed it.
if (document.body.dataset.address) history.replaceState(null, "", document.body.dataset.address + location.hash);
