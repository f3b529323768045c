// Sends a form to the API as JSON. A refusal is shown beside it, and what was typed stays.

import { query, refresh, toast } from "./page.js";
import { cause, download, request } from "./server.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */
/** @typedef {{ [name: string]: unknown }} Fields */

/** @type {WeakSet<HTMLFormElement>} */
const sending = new WeakSet();
let typing = 0;

/** @param {Control} control */
function valueOf(control) {
  if (control instanceof HTMLInputElement && control.type === "checkbox") return control.checked;
  if (control.type === "number") return Number(control.value);
  if (control.dataset.as === "lines") return control.value.split("\n").filter((line) => line.trim());
  if (control.dataset.as !== "json") return control.value;
  try {
    return JSON.parse(control.value);
  } catch (error) {
    throw new Error(`${control.name} is not JSON: ${cause(error)}`);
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
    body[outer] = inner === undefined ? value : { .../** @type {Fields} */ (body[outer]), [inner]: value };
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
  if (sending.has(form) || (question && !confirm(question))) return;
  const [[method, path], refusal] = [api.split(" "), form.querySelector(".refusal")];
  sending.add(form);
  form.ariaBusy = "true";
  refusal?.replaceChildren();
  try {
    const result = await (await request(method, path, bodyOf(form, submitter))).json();
    form.reset();
    if (done) toast(done);
    if (then) location.hash = then.replace(/{(\w+)}/, (_, name) => encodeURIComponent(result[name]));
    else refresh();
  } catch (error) {
    if (refusal?.isConnected) refusal.textContent = cause(error);
    else toast(cause(error));
  }
  sending.delete(form);
  form.ariaBusy = null;
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement) send(event.target, event.submitter);
});

document.addEventListener("keydown", (event) => {
  const { target, key, ctrlKey, metaKey, shiftKey, isComposing } = event;
  if (!(target instanceof HTMLTextAreaElement) || key !== "Enter" || isComposing) return;
  // A key never picks one of several answers.
  const hasOneButton = target.form?.querySelectorAll("button:not([data-download])").length === 1;
  if (hasOneButton && (ctrlKey || metaKey || (target.id === "message" && !shiftKey))) {
    event.preventDefault();
    target.form?.requestSubmit();
  }
});

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.dataset.query && target.validity.valid)) return;
  clearTimeout(typing);
  typing = setTimeout(() => target.isConnected && query(target.dataset.query ?? "", target.value), 200);
});

document.addEventListener("click", ({ target }) => {
  const path = target instanceof HTMLElement && target.dataset.download;
  if (path) download(path).catch((error) => toast(cause(error)));
});
