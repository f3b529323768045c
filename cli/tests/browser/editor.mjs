// Writes a graph while it is checked and redrawn, exports it, imports it again, and adds and forgets a lesson.

import assert from "node:assert/strict";
import { address, browse, saved, sees } from "./kit.mjs";

await browse(async (page) => {
  const [source, save] = [page.getByLabel("Source"), page.getByRole("button", { name: "Save" })];
  await page.goto(`${address}#/editor`);
  await source.press("Control+End");
  await page.keyboard.type("  verify: { command: make, needs: biuld }");
  await sees(page, ".problems", "did you mean `build`?");
  await save.click();
  await sees(page, ".refusal", "was not saved");
  await source.fill((await source.inputValue()).replace("biuld", "build"));
  await sees(page, "#verdict", "No problem was found.");
  assert.match((await page.locator(".graph").getAttribute("aria-label")) ?? "", /verify, after build/);

  await page.getByRole("link", { name: "Lessons" }).click();
  await sees(page, "h1", "Lessons");
  await page.goBack();
  await sees(page, ".graph .node", "verify");
  await save.click();
  await sees(page, "h1", /^mine$/);
  const { name, text } = await saved(page, "Export");
  await page.getByRole("link", { name: "Edit" }).click();
  await source.fill(text.replace(/description: .*/, "description: Edited."));
  await save.click();
  await sees(page, ".title + p", "Edited.");

  await page.goto(`${page.url().split("#")[0]}#/editor`);
  const buffer = Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`);
  await page.getByLabel("Import a file").setInputFiles({ name, buffer, mimeType: "text/plain" });
  await sees(page, ".graph .node", "verify");
  await save.click();
  await sees(page, ".refusal", "exists already");
  await page.getByLabel("File name").fill("copy.yaml");
  await save.click();
  await sees(page, "h1", /^copy$/);

  await page.getByRole("link", { name: "Lessons" }).click();
  await page.getByText("Add a lesson").click();
  await page.getByLabel("What to do").fill("Run regen first.");
  await page.getByRole("button", { name: "Add" }).click();
  await sees(page, ".lessons", "Run regen first.");
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Forget" }).click();
  await sees(page, ".empty", "no lessons yet");
});
