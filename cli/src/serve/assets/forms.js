// Sends a form to the API as JSON. A refusal is shown beside it, and what was typed stays.

import { approvesUnseenText, maySend } from "./clicks.js";
import { prepareToClear } from "./drafts.js";
import { notify, notifyOfLostForm } from "./notices.js";
import { query, refresh, toast } from "./page.js";
import { cause, download, request } from "./server.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */
/** @typedef {{ [name: string]: unknown }} Fields */

let typing = 0;

/** @param {Control} control */
const labelOf = (control) => control.closest("label")?.querySelector("span")?.textContent ?? control.ariaLabel ?? control.name;

/** @param {Control} control */
function valueOf(control) {
  if (control instanceof HTMLInputElement && control.type === "checkbox") return control.checked;
  if (control.type === "number") return Number(control.value);
  if (control.dataset.as === "lines") return control.value.split("\n").filter((line) => line.trim());
  if (control.dataset.as === "word") return [control.value];
  if (control.dataset.as !== "json") return control.value;
  try {
    return JSON.parse(control.value);
  } catch (error) {
    throw new Error(`${labelOf(control)}: ${cause(error)}`);
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 */
function bodyOf(form, submitter) {
  /** @type {Fields} */
  const body = {};
  /** @type {NodeListOf<Control>} */
  const controls = form.querySelectorAll("input[name], textarea[name], select[name]");
  for (const control of [...controls].filter((control) => control.value.trim())) {
    const [outer, inner] = control.name.split(/\.(.*)/s);
    const value = valueOf(control);
    const [earlier, more] = [body[outer], inner === undefined ? value : { [inner]: value }];
    // Several controls may fill one list or one object.
    if (earlier === undefined) body[outer] = more;
    else if (Array.isArray(earlier)) body[outer] = earlier.concat(more);
    else if (more?.constructor === Object) body[outer] = { ...earlier, ...more };
    else throw new Error(`${labelOf(control)}: this is not a JSON object.`);
  }
  if (submitter instanceof HTMLButtonElement && submitter.name) body[submitter.name] = submitter.value;
  return body;
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 */
async function send(form, submitter) {
  const { api = "", then, done, confirm: question } = form.dataset;
  if (form.ariaBusy || !maySend(form)) return;
  if (approvesUnseenText(submitter)) return refuse(form, "The end of this call is out of view. Scroll down to it first.");
  if (question && !confirm(question)) return;
  const [method, path] = api.split(" ");
  const clearDraft = prepareToClear(form);
  form.ariaBusy = "true";
  form.querySelector(".refusal")?.replaceChildren();
  try {
    const result = await (await request(method, path, bodyOf(form, submitter))).json();
    clearDraft();
    if (done) toast(done);
    if (then) location.hash = then.replace(/{(\w+)}/, (_, name) => encodeURIComponent(result[name]));
    else refresh();
  } catch (error) {
    refuse(form, cause(error));
  }
  form.ariaBusy = null;
}

/**
 * Shows why `form` was not accepted: in the form if it has a place for that, and otherwise above the page.
 * @param {HTMLFormElement} form
 * @param {string} why
 */
function refuse(form, why) {
  const refusal = form.querySelector(".refusal");
  if (!refusal?.isConnected) return notifyOfLostForm(form, why);
  refusal.textContent = why;
  refusal.scrollIntoView({ block: "nearest" });
}

// The browser refuses to send a form with a wrong value, but says nothing if that value is folded away.
document.addEventListener(
  "invalid",
  (event) => {
    const control = /** @type {Control} */ (event.target);
    control.closest("details")?.setAttribute("open", "");
    const isFirst = control.form?.querySelector(":invalid") === control;
    if (control.form && isFirst) refuse(control.form, `${labelOf(control)}: ${control.validationMessage}`);
  },
  { capture: true },
);

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement) send(event.target, event.submitter);
});

document.addEventListener("keydown", (event) => {
  const { target, key, ctrlKey, metaKey, shiftKey, isComposing, repeat } = event;
  if (!(target instanceof HTMLTextAreaElement) || key !== "Enter" || isComposing) return;
  // A key never picks one of several answers.
  const hasOneButton = target.form?.querySelectorAll("button:not([type=button])").length === 1;
  if (hasOneButton && (ctrlKey || metaKey || (target.id === "message" && !shiftKey))) {
    event.preventDefault();
    if (!repeat) target.form?.requestSubmit();
  }
});

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.dataset.query && target.validity.valid)) return;
  clearTimeout(typing);
  typing = setTimeout(() => target.isConnected && query(target.dataset.query ?? "", target.value), 200);
});

document.addEventListener("click", ({ target }) => {
  const path = target instanceof HTMLElement && target.dataset.download;
  if (path) download(path).catch((error) => notify(cause(error)));
});
