// Makes sure that a click or a key acts only on what the person has had time to read.
//
// A form that answers or destroys something is `data-guarded`. Its buttons are held for a moment after they appear,
// change or move, because a click in that moment was meant for whatever was there before.

const HOLD_MILLISECONDS = 1000;

/**
 * The forms that are held, each with a token for its latest hold.
 * @type {WeakMap<Element, symbol>}
 */
const holds = new WeakMap();
/** @type {WeakSet<EventTarget>} */
const scrolledToEnd = new WeakSet();

const guardedForms = () => [...document.querySelectorAll("form[data-guarded]")];

/**
 * What the form would send, and where its buttons are.
 * @param {Element} form
 */
function appearance(form) {
  const sent = [...form.querySelectorAll("input[type=hidden]")].map((input) => input.getAttribute("value"));
  const places = [...form.querySelectorAll("button")].map((button) => {
    const { x, y } = button.getBoundingClientRect();
    return [button.value, Math.round(x), Math.round(y)];
  });
  return JSON.stringify([form.getAttribute("data-api"), sent, places]);
}

/** @param {Element} form */
function showHold(form) {
  for (const button of form.querySelectorAll("button")) button.ariaDisabled = holds.has(form) ? "true" : null;
}

/** @param {Element} form */
function hold(form) {
  const token = Symbol();
  holds.set(form, token);
  showHold(form);
  const release = () => {
    if (holds.get(form) === token) holds.delete(form);
    showHold(form);
  };
  // The time counts from when the form is painted, which a hidden tab puts off.
  requestAnimationFrame(() => setTimeout(release, HOLD_MILLISECONDS));
}

/**
 * Makes a change to the page, and holds each guarded form that the change adds, alters or moves.
 * @param {() => void} change
 */
export function guardingClicks(change) {
  const before = new Map(guardedForms().map((form) => [form, appearance(form)]));
  change();
  const changed = guardedForms().filter((form) => before.get(form) !== appearance(form));
  changed.forEach(hold);
  guardedForms().forEach(showHold);
}

/**
 * Whether `form` may be sent now. Trying too early starts its hold again, so that steady clicking never gets through.
 * @param {HTMLFormElement} form
 */
export function maySend(form) {
  if (!holds.has(form)) return true;
  hold(form);
  return false;
}

/** @param {Element} box */
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;

/**
 * Whether `button` approves a call whose end has never been in view.
 * @param {HTMLElement | null} button
 */
export function approvesUnseenText(button) {
  const box = button?.hasAttribute("data-approves") && button.closest(".question")?.querySelector(".asking");
  return box ? !isAtEnd(box) && !scrolledToEnd.has(box) : false;
}

/** @param {EventTarget | null} target */
const isInFormButton = (target) => target instanceof Element && target.closest("form button") !== null;

// The second click of a double click, and the repeats of a key that is held down, were meant for the first one's button.
document.addEventListener("click", (event) => event.detail > 1 && isInFormButton(event.target) && event.preventDefault());
document.addEventListener("keydown", (event) => {
  if (event.repeat && ["Enter", " "].includes(event.key) && isInFormButton(event.target)) event.preventDefault();
});
document.addEventListener(
  "scroll",
  ({ target }) => target instanceof Element && isAtEnd(target) && scrolledToEnd.add(target),
  { capture: true },
);
document.addEventListener("visibilitychange", () => guardedForms().forEach(hold));
