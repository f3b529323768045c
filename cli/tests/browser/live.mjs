// Reads the start of a transcript while it grows past a page, withdraws a message, and watches a reply arrive.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { address, browse, given, sees } from "./kit.mjs";

const release = (/** @type {string} */ file) => writeFileSync(join(given[0], file), "");

await browse(async (page) => {
  await page.goto(`${address}#/runs/r`);
  await page.locator("#message").fill("a mistake");
  await page.getByRole("button", { name: "Send" }).click();
  await page.locator(".queued li", { hasText: "a mistake" }).getByRole("button", { name: "Withdraw" }).click();
  await page.locator(".queued").waitFor({ state: "detached" });

  const read = page.getByText("Step 10.", { exact: true });
  await read.scrollIntoViewIfNeeded();
  const place = await read.boundingBox();
  release("go");
  await sees(page, ".partial strong", "far");
  assert.deepEqual(await read.boundingBox(), place);

  // At the end, the page follows the reply, and lets go of the oldest entries.
  await page.locator(".pane").evaluate((pane) => pane.scrollTo(0, pane.scrollHeight));
  release("../more-1");
  await sees(page, ".partial", "So far, so good,");
  await read.waitFor({ state: "detached" });
  release("../more-2");
  await sees(page, ".transcript .prose", "So far, so good, and done.");
  assert.equal(await page.locator(".partial").count(), 0);
});
