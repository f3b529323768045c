// Messages that stay above the page, through page changes and reloads, until the person dismisses them.

import { guardingClicks } from "./clicks.js";

const list = /** @type {HTMLElement} */ (document.getElementById("notices"));

/** @returns {string[]} */
const stored = () => JSON.parse(sessionStorage.getItem("notices") ?? "[]");

/** @param {string[]} notices */
function draw(notices) {
  const items = notices.map((words) => {
    const item = Object.assign(document.createElement("div"), { className: "refusal" });
    const dismiss = Object.assign(document.createElement("button"), { textContent: "Dismiss" });
    dismiss.addEventListener("click", () => set(stored().filter((other) => other !== words)));
    item.append(Object.assign(document.createElement("p"), { textContent: words, tabIndex: 0 }), dismiss);
    return item;
  });
  guardingClicks(() => list.replaceChildren(...items));
}

/** @param {string[]} notices */
function set(notices) {
  draw(notices);
  sessionStorage.setItem("notices", JSON.stringify(notices));
}

/** @param {string} words */
export function notify(words) {
  if (!stored().includes(words)) set([...stored(), words]);
}

/**
 * Keeps what a form had to say, and what was typed into a question's card, once the form has left the page.
 * @param {Element} form
 * @param {string} [refusal]
 */
export function notifyOfLostForm(form, refusal = form.querySelector(".refusal")?.textContent ?? "") {
  const typed = form.hasAttribute("data-guarded") && form.querySelector("textarea")?.value.trim();
  if (typed) notify(`${refusal || "A question was closed before you answered it."}\nYou had typed: ${typed}`);
  else if (refusal) notify(refusal);
}

draw(stored());
