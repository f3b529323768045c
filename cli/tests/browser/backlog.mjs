// Starts a backlog, finds the parked item among the runs that need attention, answers it, and reads its diff.

import assert from "node:assert/strict";
import { address, browse, sees } from "./kit.mjs";

const ITEMS = `- [ ] Oil the hinges
  $ echo oil >hinges
- [ ] Paint the door
  ? Which colour?
  check: test -s colour`;

await browse(async (page) => {
  await page.goto(address);
  await page.getByRole("link", { name: "New backlog" }).click();
  await page.getByLabel("Items, if").fill(ITEMS);
  await page.getByRole("button", { name: "Start" }).click();
  await sees(page, ".refusal", "limit");
  await page.getByLabel("Token limit").fill("1000000");
  await page.getByRole("button", { name: "Start" }).click();
  await sees(page, ".items tr", /complete.*Oil the hinges.*bogie\/oil-the-hinges/);
  await sees(page, "#waiting", "1");

  await page.getByRole("link", { name: "Runs" }).first().click();
  await page.getByRole("link", { name: /needs attention/i }).click();
  await page.locator("tr", { hasText: "Which colour?" }).getByRole("link").click();
  const parked = page.locator(".parked", { hasText: "Which colour?" });
  await parked.getByRole("textbox").fill("$ echo red >colour");
  await parked.getByRole("button", { name: "Answer" }).click();

  await sees(page, ".items tr", /complete.*Paint the door.*proven/);
  await page.getByRole("link", { name: "2. Paint the door" }).click();
  await sees(page, ".file summary", "colour");
  assert.deepEqual(await page.locator(".diff .added td:last-child").allInnerTexts(), ["+red"]);
});
