// Starts a flow, watches it, sends its plan back, accepts the next, and reads the diff.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { address, browse, given, saved, sees } from "./kit.mjs";

await browse(async (page) => {
  await page.goto(new URL(address).origin);
  await sees(page, ".refusal", "Open the address that `bogie serve` printed");
  await page.goto(address);
  await page.getByRole("link", { name: "Flows" }).click();
  assert.ok(!page.url().includes("token"));
  await page.getByRole("link", { name: "gated" }).click();
  await sees(page, ".graph .node", "approve");
  await page.getByLabel("task").fill("Replace the *old* line.");
  await page.getByLabel("copies").fill("2");
  await page.getByRole("button", { name: "Start" }).click();

  await sees(page, ".timeline tr", /plan.*running/);
  writeFileSync(given[0], "");
  await sees(page, ".timeline tr", /plan.*complete/);
  await sees(page, "#waiting", "1");
  await sees(page, ".question em", "old");
  await page.getByRole("button", { name: "Send back" }).click();
  await sees(page, ".refusal", "say what to revise");
  await page.getByLabel("Comments").fill("Make it shorter.");
  const first = await page.locator(".question").getAttribute("id");
  await page.getByRole("button", { name: "Send back" }).click();
  await page.locator(`.question:not([id="${first}"]) button`).first().waitFor();

  await page.getByRole("link", { name: "Questions" }).click();
  await page.locator(".waiting").getByRole("button", { name: "Accept" }).click();
  await sees(page, ".empty", "Nothing waits for you.");
  await page.getByRole("link", { name: "Runs" }).click();
  await page.locator("tr", { hasText: "complete" }).getByRole("link").click();
  await page.getByRole("link", { name: "build", exact: true }).click();
  await sees(page, ".transcript .prose", "Built.");
  await page.goBack();

  await page.getByRole("link", { name: "Changes" }).click();
  await sees(page, ".file summary", "a.txt");
  await page.reload();
  await sees(page, ".diff .removed", "-old");
  assert.deepEqual(await page.locator(".diff .added td:last-child").allInnerTexts(), ["+new", "+new"]);
  assert.match((await saved(page, "Download the patch")).text, /^-old\n\+new$/m);
  assert.match((await saved(page, "Export")).text, /Make it shorter/);
});
