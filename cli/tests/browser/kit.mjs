// A real Chromium at the address that `bogie serve` printed. Any error on a page fails the test.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export const [address, ...given] = process.argv.slice(2);

function executable() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const found = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  assert.ok(found, "Chromium is not on PATH; see docs/testing.md");
  return found;
}

/** @param {(page: import("playwright-core").Page) => Promise<void>} story */
export async function browse(story) {
  const browser = await chromium.launch({ executablePath: executable(), args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  /** @type {string[]} */
  const errors = [];
  // The limit only keeps a failing test from hanging.
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => errors.push(String(error)));
  page.on("console", (message) => {
    const isRefusal = message.text().includes("the server responded with a status of 4");
    if (message.type() === "error" && !isRefusal) errors.push(message.text());
  });
  page.on("request", (request) => {
    const isOwn = [new URL(address).origin, "file:", "data:", "blob:"].some((start) => request.url().startsWith(start));
    if (!isOwn) errors.push(`the page loaded ${request.url()}`);
  });
  try {
    await story(page);
    assert.deepEqual(errors, []);
  } catch (error) {
    console.error(`At ${page.url()}:\n${await page.locator("body").innerText()}\n${errors.join("\n")}`);
    throw error;
  } finally {
    await browser.close();
  }
}

/**
 * Waits until an element that `selector` matches shows `words`.
 * @param {import("playwright-core").Page} page
 * @param {string} selector
 * @param {string | RegExp} words
 */
export const sees = (page, selector, words) => page.locator(selector, { hasText: words }).first().waitFor();

/**
 * Clicks the button `name`, and gives the file that it saves.
 * @param {import("playwright-core").Page} page
 * @param {string} name
 */
export async function saved(page, name) {
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name }).click()]);
  const chunks = await (await download.createReadStream()).toArray();
  return { name: download.suggestedFilename(), text: Buffer.concat(chunks).toString() };
}
