// Starts an agent, steers it, stops it and resumes it. What is typed or unfolded survives each refresh.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { address, browse, given, sees } from "./kit.mjs";

const [hold, go, hostile] = given;

await browse(async (page) => {
  const { keyboard } = page;
  await page.goto(address);
  await sees(page, ".empty", "There are no runs yet");
  await keyboard.press("n");
  await page.locator("textarea:focus").fill(`$ ${hold}`);
  await page.getByLabel("Folder").fill("missing");
  await page.getByLabel("Task").press("Control+Enter");
  await sees(page, ".refusal", "there is no such folder");
  await page.getByLabel("Folder").fill("");
  await page.getByLabel("Task").press("Control+Enter");

  await sees(page, ".call", "running");
  await keyboard.press("j");
  await keyboard.press("Enter");
  await sees(page, ".call[open] .command", "touch held");
  await keyboard.press("m");
  await keyboard.type("$ sleep 600");
  await keyboard.press("Enter");
  await sees(page, "#toast", "Sent.");
  await keyboard.type("half a thou");
  writeFileSync(go, "");
  await sees(page, ".call", /sleep 600.*running/);
  await keyboard.type("ght");
  await page.getByRole("button", { name: "Stop" }).click();
  await sees(page, ".title .status", "cancelled");
  assert.equal(await page.locator("#message").inputValue(), "half a thought");
  assert.equal(await page.locator(".call[open]").count(), 1);

  await page.locator("#message").fill(hostile);
  await page.getByRole("button", { name: "Resume" }).click();
  await sees(page, ".title .status", "complete");
  await sees(page, ".transcript .prose", "<script>window.ran=1</script>");
  assert.equal(await page.evaluate("window.ran"), undefined);

  await page.locator(".pane").focus();
  await keyboard.press("/");
  await keyboard.type("sleep 600");
  await page.locator(".call", { hasText: "touch held" }).waitFor({ state: "detached" });
  await keyboard.press("Escape");
  await keyboard.type("gr");
  await sees(page, ".runs", "touch held");
  await keyboard.press("j");
  await keyboard.press("Enter");
  await sees(page, ".tabs", "Transcript");
  await keyboard.press("2");
  await sees(page, ".file summary", "held");

  const { origin } = new URL(page.url());
  for (const up of ["..", "%2e%2E"]) {
    await page.goto(`${origin}/?token=wrong#/${up}/api/runs`);
    await sees(page, ".refusal", "no such page");
  }
  await page.goto(`${origin}/#/runs`);
  await sees(page, ".runs", "touch held");
});
