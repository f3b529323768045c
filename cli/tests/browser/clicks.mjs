// Clicks and presses keys as a hurried person does. None of that may approve a call that was not read.

import assert from "node:assert/strict";
import { address, browse, sees } from "./kit.mjs";

await browse(async (page) => {
  const { mouse, keyboard } = page;
  /** @type {string[]} */
  const sent = [];
  page.on("request", (request) => request.method() === "POST" && sent.push(request.url().split("/api/")[1]));
  // The page's timers run only when the test lets them, so a slow machine changes nothing.
  await page.clock.install();
  await page.goto(`${address}#/runs/r`);
  const allow = page.getByRole("button", { name: "Allow once" }).first();
  const pause = async () => page.clock.pauseAt((await page.evaluate(() => Date.now())) + 500);
  /** Lets the page redraw, in steps far shorter than a hold, until a card shows `words`. */
  const arrives = async (/** @type {string} */ words) => {
    while (!(await page.locator(".question").first().filter({ hasText: words }).count())) await page.clock.runFor(10);
  };

  await allow.click({ trial: true });
  await pause();
  await mouse.down();
  await mouse.up();
  await arrives("touch second");
  // The next card has arrived under the pointer. Steady clicking never gets through, and neither does a key.
  await allow.hover({ force: true });
  for (let click = 0; click < 5; click++) {
    await mouse.down();
    await mouse.up();
    await page.clock.runFor(400);
  }
  await allow.press("Enter");
  // However slow a double click is, its second half does nothing. Nor does a key that is still held down.
  await page.locator(".pane").focus();
  await keyboard.down("Enter");
  await page.clock.runFor(1500);
  await mouse.down({ clickCount: 2 });
  await mouse.up({ clickCount: 2 });
  await allow.focus();
  await keyboard.down("Enter");
  await keyboard.up("Enter");
  await page.clock.resume();
  assert.deepEqual(sent, ["runs/r/answer"]);
  await allow.click();
  await sees(page, ".question", "touch third");

  // A card that has long been on the page is held too, when it slides up into another's place.
  await page.getByRole("link", { name: "Questions" }).click();
  await page.getByRole("button", { name: "Allow once" }).nth(1).click({ trial: true });
  const abandon = page.getByRole("button", { name: "Abandon" }).first();
  await abandon.click({ trial: true });
  await pause();
  await mouse.down();
  await mouse.up();
  await arrives("touch long");
  await mouse.down();
  await mouse.up();
  await page.clock.resume();

  await allow.click();
  await sees(page, ".refusal", "The end of this call is out of view");
  assert.deepEqual(sent, ["runs/r/answer", "runs/r/answer", "runs/r/abandon"]);
});
