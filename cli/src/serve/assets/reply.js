// Draws the words of a reply as they arrive. The next redraw of the page replaces them with the journal's record.

import { morph } from "./morph.js";
import { fragment } from "./server.js";

/** @type {import("./server.js").Reply | undefined} */
let latest;

/** The address of the agent whose replies the page has a place for, if any. */
export const streamedAgent = () => document.querySelector("[data-streams]")?.getAttribute("data-streams") ?? "";

/**
 * Draws `reply`, or else the latest one again. Returns false if the page has no place for it.
 * @param {import("./server.js").Reply} [reply]
 */
export function drawReply(reply = latest) {
  latest = reply;
  const place = reply?.agent === streamedAgent() && document.getElementById(`reply-${reply.requested}`);
  if (reply && place) morph(place, fragment(reply.html));
  return Boolean(place);
}
