// Keeps what is typed into each form in the browser's storage, until the server has accepted that form.

import { notify } from "./notices.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */
/** @typedef {Record<string, string>} Values */

const PREFIX = "draft ";
const KEPT_MILLISECONDS = 30 * 24 * 60 * 60 * 1000;

/**
 * The draft and the field that each control has been filled from. A redraw may reuse a control for another.
 * @type {WeakMap<Control, string>}
 */
const filled = new WeakMap();

/** @param {HTMLFormElement} form */
const keyOf = (form) => PREFIX + (form.dataset.draft ?? form.dataset.api);
/** @param {Control} control */
const fieldOf = (control) => control.id || control.name;
/** @param {Control} control @returns {control is HTMLInputElement & { type: "checkbox" }} */
const isCheckbox = (control) => control.type === "checkbox";
/** @param {Control} control */
const valueOf = (control) => (isCheckbox(control) ? String(control.checked) : control.value);

/** @param {HTMLFormElement} form */
function controlsOf(form) {
  /** @type {NodeListOf<Control>} */
  const controls = form.querySelectorAll("input[name]:not([type=hidden]), textarea[name], select[name]");
  return [...controls];
}

/**
 * The hidden field that names the version of the text that is edited. A draft keeps it, so that an old draft cannot
 * overwrite a newer file.
 * @param {HTMLFormElement} form
 * @returns {HTMLInputElement | null}
 */
const basisOf = (form) => form.querySelector("input[data-basis]");

/** @param {Control} control */
function defaultOf(control) {
  if (control instanceof HTMLSelectElement) return control.options[0].value;
  return isCheckbox(control) ? String(control.defaultChecked) : control.defaultValue;
}

/**
 * @param {Control} control
 * @param {string} value
 */
function fill(control, value) {
  if (isCheckbox(control)) control.checked = value === "true";
  else if (control.value !== value) control.value = value;
}

/**
 * @param {string} key
 * @returns {{ values: Values, basis?: string, saved: number }}
 */
const load = (key) => JSON.parse(localStorage.getItem(key) ?? "null") ?? { values: {}, saved: 0 };

/**
 * @param {string} key
 * @param {Values} values
 * @param {string} [basis]
 */
function store(key, values, basis) {
  try {
    if (Object.keys(values).length === 0) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify({ values, basis, saved: Date.now() }));
  } catch {
    notify("The browser has no room to keep what you type, so leaving this page would lose it.");
  }
}

/** @param {HTMLFormElement} form */
export function saveDraft(form) {
  // The stored fields that the form does not have now may come back, as a run's limits do when it stops.
  const { values } = load(keyOf(form));
  for (const control of controlsOf(form)) {
    if (valueOf(control) === defaultOf(control)) delete values[fieldOf(control)];
    else values[fieldOf(control)] = valueOf(control);
  }
  store(keyOf(form), values, basisOf(form)?.value);
}

/** @param {HTMLFormElement} form */
export const hasDraft = (form) => localStorage.getItem(keyOf(form)) !== null;

/** @param {HTMLFormElement} form */
export const discardDraft = (form) => localStorage.removeItem(keyOf(form));

/** Fills each control that is new on the page from its form's draft. */
export function restoreDrafts() {
  for (const form of document.forms) {
    const { values, basis } = load(keyOf(form));
    for (const control of controlsOf(form)) {
      const source = `${keyOf(form)} ${fieldOf(control)}`;
      if (filled.get(control) === source) continue;
      filled.set(control, source);
      const value = values[fieldOf(control)];
      fill(control, value ?? defaultOf(control));
      if (value === undefined) continue;
      // Nothing is sent that the person cannot see.
      control.closest("details")?.setAttribute("open", "");
      if (basis) basisOf(form)?.setAttribute("value", basis);
    }
  }
}

/**
 * Notes what `form` holds as it is sent. The function that this returns clears just that, so that whatever is typed
 * while the request is under way stays.
 * @param {HTMLFormElement} form
 */
export function prepareToClear(form) {
  const key = keyOf(form);
  const sent = Object.fromEntries(controlsOf(form).map((control) => [fieldOf(control), valueOf(control)]));
  /** @type {(field: string, value: string) => string | undefined} */
  const unsent = (field, value) => {
    if (value === sent[field]) return undefined;
    return field === "message" && value.startsWith(sent[field]) ? value.slice(sent[field].length) : value;
  };
  return () => {
    const { values, basis } = load(key);
    const rest = Object.entries(values).map(([field, value]) => [field, unsent(field, value)]);
    store(key, Object.fromEntries(rest.filter(([, value]) => value !== undefined)), basis);
    // The person may have left the page and come back, to a new element for the same form.
    const controls = [...document.forms].filter((other) => keyOf(other) === key).flatMap(controlsOf);
    for (const control of controls) fill(control, unsent(fieldOf(control), valueOf(control)) ?? defaultOf(control));
  };
}

document.addEventListener("input", ({ target }) => {
  const form = target instanceof Element && target.closest("form");
  if (form) saveDraft(form);
});

for (const key of Object.keys(localStorage).filter((key) => key.startsWith(PREFIX))) {
  if (Date.now() - load(key).saved > KEPT_MILLISECONDS) localStorage.removeItem(key);
}
