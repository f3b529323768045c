// Shows the page that the address names, and keeps it fresh.

import { guardingClicks } from "./clicks.js";
import { restoreDrafts } from "./drafts.js";
import { morph } from "./morph.js";
import { notifyOfLostForm } from "./notices.js";
import { drawReply } from "./reply.js";
import { cause, drawing, request } from "./server.js";

const frame = /** @type {HTMLElement} */ (document.getElementById("page"));
const ago = new Intl.RelativeTimeFormat("en", { style: "narrow" });
/** The least milliseconds between two refreshes. */
const REST = 300;

let shown = "";
let requests = 0;
let refreshing = false;
let stale = false;
let toasts = 0;
let awaitedReply = 0;

const route = () => location.hash.slice(1).replace(/^\/?$/, "/runs");
/** @param {string} route */
const pathOf = (route) => route.split("?")[0];

/** Loads the page at the address. */
export async function show() {
  const [wanted, number] = [route(), ++requests];
  const url = new URL(`/pages${wanted}`, location.origin);
  const kept = wanted === shown && keptEntry();
  if (kept) url.searchParams.set("keep", kept);
  const { pathname, search } = url;
  // A link with `..` could lead to what an agent wrote, which is not escaped.
  const fresh = pathname.startsWith("/pages/")
    ? await request("GET", pathname + search).then(drawing).catch(cause)
    : "There is no such page.";
  if (number !== requests) return;
  const [isSamePage, isSameView] = [pathOf(wanted) === pathOf(shown) && pathOf(wanted) !== "/editor", wanted === shown];
  if (typeof fresh === "string") return isSameView ? undefined : refuse(fresh);
  // The reader has scrolled up while the page loaded, and the page may have moved on past their place.
  if (isSameView && !kept && keptEntry() && keptEntry() !== firstEntry(fresh)) return void refresh();
  shown = wanted;
  fresh.querySelectorAll("time").forEach(relate);
  const wasAtEnd = isAtEnd();
  const forms = [...document.forms];
  guardingClicks(() => {
    if (isSamePage) morph(frame, fresh);
    else if (!isSameView) frame.replaceChildren(fresh);
    restoreDrafts();
    drawReply();
    if (!isSameView) arrive(isSamePage);
    else if (wasAtEnd) toEnd();
  });
  // A form that is being sent reports its own outcome.
  const lost = forms.filter((form) => isSameView && !form.isConnected && !form.ariaBusy);
  for (const form of lost) notifyOfLostForm(form);
  document.dispatchEvent(new Event("shown"));
}

/** @param {import("./server.js").Reply} reply */
export function showReply(reply) {
  const wasAtEnd = isAtEnd();
  guardingClicks(() => {
    // A reply may begin before the page has heard of its request.
    if (!drawReply(reply) && awaitedReply !== reply.requested) refresh();
    if (wasAtEnd) toEnd();
  });
  awaitedReply = reply.requested;
}

/** @param {ParentNode} page */
const firstEntry = (page) => page.querySelector("[data-first]")?.getAttribute("data-first");

/** The first entry of a live transcript, which must stay on the page unless the reader is following its end. */
const keptEntry = () => (isAtEnd() && frame.querySelector("[data-latest]") ? undefined : firstEntry(frame));

/** Loads the page again, soon. However often it is called, one request at a time is under way. */
export async function refresh() {
  stale = true;
  if (refreshing) return;
  refreshing = true;
  while (stale) {
    stale = false;
    const began = performance.now();
    await show();
    // A page that is slow to draw is drawn less often.
    await new Promise((done) => setTimeout(done, Math.max(REST, 2 * (performance.now() - began))));
  }
  refreshing = false;
}

/**
 * Whether the page shows anything of the run `id`. One that is still loading may.
 * @param {string} id
 */
export function follows(id) {
  const followed = frame.firstElementChild?.getAttribute("data-follows");
  return shown !== route() || followed === "*" || followed === id;
}

/** Keeps clocks and ages true. */
export function tick() {
  if (document.hidden) return;
  frame.querySelectorAll("time").forEach(relate);
  if (frame.querySelector("[data-ticks]")) refresh();
}

/**
 * Sets one field of the address's query, and goes back to the first page. It does nothing once the page is being left.
 * @param {string} name
 * @param {string} value
 */
export function query(name, value) {
  if (pathOf(route()) !== pathOf(shown)) return;
  const fields = new URLSearchParams(route().split("?")[1]);
  ["from", "turn"].forEach((field) => fields.delete(field));
  if (value) fields.set(name, value);
  else fields.delete(name);
  location.replace(`#${pathOf(route())}?${fields}`);
}

/** @param {string} words */
export function toast(words) {
  const [element, number] = [/** @type {HTMLElement} */ (document.getElementById("toast")), ++toasts];
  element.textContent = words;
  setTimeout(() => number === toasts && element.replaceChildren(), 6000);
}

/** @param {string} why */
function refuse(why) {
  const [page, heading, words] = ["div", "h1", "p"].map((tag) => document.createElement(tag));
  [page.className, heading.textContent, words.textContent] = ["page narrow", "This page cannot be shown", why];
  words.className = "refusal";
  page.append(heading, words);
  frame.replaceChildren(page);
  shown = "";
}

/** @param {HTMLTimeElement} time */
function relate(time) {
  const date = new Date(time.dateTime);
  const minutes = (Date.now() - date.getTime()) / 60_000;
  time.title = date.toLocaleString();
  if (minutes < 1) time.textContent = "just now";
  else if (minutes < 60) time.textContent = ago.format(-Math.floor(minutes), "minute");
  else if (minutes < 24 * 60) time.textContent = ago.format(-Math.floor(minutes / 60), "hour");
  else time.textContent = date.toLocaleDateString();
}

/** What scrolls: a run's pane in a wide window, and otherwise the whole page. */
function scroller() {
  const pane = frame.querySelector(".pane");
  return pane && getComputedStyle(pane).overflowY === "auto" ? pane : frame;
}

/** How far down the transcript's end is in view. In a narrow window, the run's figures come after that. */
function end() {
  const figures = scroller() === frame ? (frame.querySelector(".run > aside")?.clientHeight ?? 0) : 0;
  return scroller().scrollHeight - scroller().clientHeight - figures;
}

const isAtEnd = () => Math.abs(Math.max(end(), 0) - scroller().scrollTop) < 40;

function toEnd() {
  if (frame.querySelector("[data-latest]")) scroller().scrollTop = end();
}

/** @param {boolean} isSamePage */
function arrive(isSamePage) {
  const fields = new URLSearchParams(shown.split("?")[1]);
  for (const input of frame.querySelectorAll("input")) {
    if (input.dataset.query && input !== document.activeElement) input.value = input.defaultValue;
  }
  frame.scrollTop = scroller().scrollTop = 0;
  if (scroller() !== frame) toEnd();
  const sought = frame.querySelector(`[data-turn="${Number(fields.get("turn"))}"]`)?.parentElement;
  sought?.scrollIntoView({ block: "center" });
  sought?.animate({ background: ["#e0a02040", "transparent"] }, 2000);
  if (isSamePage) return;
  const first = frame.querySelector("[autofocus], .pane");
  (first instanceof HTMLElement ? first : frame).focus({ preventScroll: true });
}
