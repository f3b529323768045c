// Types into forms, and then leaves, reloads and fails. The text stays until the server accepts it.

import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { address, browse, given, sees } from "./kit.mjs";

const [flowFile] = given;
const TASK = "Add the flag\n--verbose\nto the parser";

await browse(async (page) => {
  const visit = (/** @type {string} */ route) => page.evaluate(`location.hash = "/${route}"`);
  /** Goes to another page and back, and then reloads. */
  const wander = async () => {
    await page.getByRole("link", { name: "Benchmarks" }).click();
    await sees(page, "h1", "Benchmarks");
    await page.goBack();
    await page.reload();
  };
  const valueOf = (/** @type {string} */ label) => page.getByLabel(label).first().inputValue();

  await page.goto(`${address}#/new-run`);
  await page.getByLabel("Task").fill("half a task");
  await page.getByText("Model, limits and more").click();
  await page.getByLabel("Turn limit").fill("0");
  await page.getByLabel("private workspace").check();
  await wander();
  assert.deepEqual([await valueOf("Task"), await valueOf("Turn limit")], ["half a task", "0"]);
  assert.ok(await page.getByLabel("private workspace").isChecked());
  await page.getByText("Model, limits and more").click();
  await page.getByRole("button", { name: "Start" }).click();
  await sees(page, ".refusal", "Turn limit: ");
  assert.ok(await page.getByLabel("Turn limit").isVisible());

  await visit("flows/gated");
  await sees(page, "h1", "gated");
  assert.equal(await valueOf("Task"), "");
  await page.getByLabel("Task").fill(TASK);
  await page.getByRole("button", { name: "Start" }).click();
  await page.getByLabel("Comments").fill("Make it shorter.");
  await wander();
  assert.equal(await valueOf("Comments"), "Make it shorter.");
  await visit("flows/gated");
  assert.equal(await valueOf("Task"), "");

  // An old draft of a flow cannot overwrite a newer file.
  await visit("editor?flow=gated");
  const source = readFileSync(flowFile, "utf8");
  await page.getByLabel("Source").fill(`${source}\n# mine`);
  writeFileSync(flowFile, `${source}\n# theirs`);
  await wander();
  await page.getByRole("button", { name: "Save" }).click();
  await sees(page, ".refusal", "has changed since you opened it");
  assert.match(await valueOf("Source"), /# mine$/);
  page.once("dialog", (dialog) => dialog.accept());
  await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Discard changes" }).click()]);
  assert.match(await valueOf("Source"), /# theirs$/);

  // The answer is recorded and its card goes, but the run cannot go on without its flow.
  await visit("questions");
  assert.equal(await valueOf("Comments"), "Make it shorter.");
  rmSync(flowFile);
  await page.getByRole("button", { name: "Send back" }).click();
  await sees(page, ".empty", "Nothing waits for you.");
  await sees(page, "#notices", /the answer is recorded, but the run cannot go on.*Make it shorter/s);
  await wander();
  await page.getByRole("button", { name: "Dismiss" }).click();
  assert.equal(await page.locator("#notices").innerText(), "");
});
