// A click counts only on the button that the person was looking at. One that has just come under
// the pointer, because a list moved or a page loaded, ignores the pointer for a moment.
// This script is not deferred, so that it is in force before any button is drawn.
/* global toast -- from app.js */
"use strict";

{
  const STEADY_MS = 1000;
  const ACTING = "button[data-opens], button[data-removes], button:not([type=button], [formmethod=dialog])";
  const unsteady = new Map(); // Timers, by identity.
  let loaded = false;

  const buttons = () => [...document.querySelectorAll(ACTING)];
  // What a button does, which is the same for the element that replaces it.
  const identity = (button) => [button.getAttribute("formaction"), button.form?.getAttribute("action") ?? button.form?.getAttribute("hx-post"), button.value, button.dataset.opens, button.textContent].join(" ");

  const mark = () => {
    for (const button of buttons()) button.ariaDisabled = unsteady.has(identity(button)) ? "true" : null;
  };

  const unsettle = (button) => {
    const name = identity(button);
    clearTimeout(unsteady.get(name));
    unsteady.set(name, setTimeout(() => unsteady.delete(name) && mark(), STEADY_MS));
  };

  const unsettleLastClicked = () => {
    const at = JSON.parse(sessionStorage.getItem("clicked"));
    const button = at && document.elementFromPoint(at.x, at.y)?.closest(ACTING);
    if (button) unsettle(button);
  };

  addEventListener("click", (event) => {
    if (event.detail === 0) return; // The keyboard presses what has the focus, wherever that is.
    const button = event.target.closest?.(ACTING);
    if (button && (event.detail > 1 || !loaded || unsteady.has(identity(button)))) {
      event.preventDefault();
      event.stopImmediatePropagation();
      if (event.detail === 1 && loaded) toast("The page had just changed, so that click did nothing. Look again, then click.");
    }
    sessionStorage.setItem("clicked", JSON.stringify({ x: event.clientX, y: event.clientY }));
  }, true);

  addEventListener("DOMContentLoaded", () => {
    unsettleLastClicked();
    mark();
    loaded = true;
  });

  // A change is over when the script that began it is.
  const watchChange = (afterPost) => {
    const focused = document.activeElement.closest(ACTING);
    const meant = focused && identity(focused);
    const place = (button) => {
      const { x, y } = button.getBoundingClientRect();
      return { x, y, name: identity(button) };
    };
    const before = new Map();
    for (const at of buttons().map(place)) before.set(at.name, [...(before.get(at.name) ?? []), at]);
    queueMicrotask(() => {
      for (const button of buttons()) {
        const now = place(button);
        if (!before.get(now.name)?.some(({ x, y }) => Math.hypot(x - now.x, y - now.y) < 8)) unsettle(button);
      }
      // Rows that are known by their number move up without a change of identity.
      if (afterPost) unsettleLastClicked();
      if (focused && identity(focused) !== meant) focused.blur();
      mark();
    });
  };
  addEventListener("htmx:beforeSwap", ({ detail }) => watchChange(detail.requestConfig.verb === "post"), true);
  addEventListener("live:beforeUpdate", () => watchChange(false), true);
}
