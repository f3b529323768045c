// The frame around the pages: navigation, the count of open questions, and the state of the connection.

import { guardingClicks } from "./clicks.js";
import "./editor.js";
import "./forms.js";
import "./keys.js";
import { follows, refresh, show, showReply, tick } from "./page.js";
import { streamedAgent } from "./reply.js";
import { follow } from "./server.js";

const [badge, trouble] = ["waiting", "trouble"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));
/** @type {Set<string>} */
const waiting = new Set();

function label() {
  const heading = document.querySelector("h1")?.textContent;
  document.title = `${waiting.size ? `(${waiting.size}) ` : ""}${heading ? `${heading} · ` : ""}Bogie`;
  [badge.textContent, badge.hidden] = [String(waiting.size), waiting.size === 0];
}

function navigate() {
  // An attempt's address has a colon.
  const here = (location.hash || "#/runs").replace(/^#\/runs\/[^?]*(:|%3A)/, "#/benchmarks");
  /** @type {NodeListOf<HTMLAnchorElement>} */
  const links = document.querySelectorAll("#sections a");
  for (const link of links) {
    const isHere = [link.hash, link.dataset.also].some((hash) => hash && here.startsWith(hash));
    link.ariaCurrent = isHere ? "page" : null;
  }
  return show();
}

addEventListener("hashchange", navigate);
document.addEventListener("shown", label);
setInterval(tick, 2000);

// The first page comes first: listing every run may take longer than drawing one.
await navigate();
const streamReplies = follow(
  ({ id, open_question_count }) => {
    const before = waiting.size;
    if (open_question_count) waiting.add(id);
    else waiting.delete(id);
    if (waiting.size !== before) label();
    if (follows(id)) refresh();
  },
  showReply,
  (isConnected) =>
    guardingClicks(() => {
      trouble.hidden = isConnected;
      trouble.textContent = "Not live. If `bogie serve` was started again, open the address that it printed.";
    }),
);
streamReplies(streamedAgent());
document.addEventListener("shown", () => streamReplies(streamedAgent()));
