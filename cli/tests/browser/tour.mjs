// Opens every page in light, in dark and at a phone's width. None may be wider than its window or fail axe's rules.
// With BOGIE_SCREENSHOTS set to a folder, it leaves a picture of each there.

import assert from "node:assert/strict";
import axe from "axe-core";
import { address, browse, given, sees } from "./kit.mjs";

/** Each page's name, its address, and words that it must show. */
const PAGES = [
  ["runs", "runs", "exhausted"],
  ["new-run", "new-run", "Model, limits and more"],
  ["transcript", "runs/slugs", "Both tests pass."],
  ["changes", "runs/slugs?tab=changes", "1 file changed"],
  ["diagnostics", "runs/slugs?tab=diagnostics", "slug.py:5:1: error"],
  ["policy", "runs/slugs?tab=policy", "git push origin main"],
  ["running", "runs/export", "Withdraw"],
  ["exhausted", "runs/rename", "Turn limit"],
  ["timeline", "runs/audit", "count findings"],
  ["gate", "runs/addresses", "Send back"],
  ["new-backlog", "new-backlog", "Merge queue, model and more"],
  ["backlog", "runs/night", "How long may a slug be?"],
  ["item", "runs/night?tab=items&item=1", "1 file changed"],
  ["questions", "questions", "ALTER TABLE"],
  ["flows", "flows", "review-loop"],
  ["graph", "flows/feature", "up to 3 rounds"],
  ["long-names", "flows/release", "Export gives a tar archive"],
  ["last-round", "runs/release", "ends for good"],
  ["script", "flows/best-of-n", "rehearsal"],
  ["editor", "editor?flow=feature", "No problem was found."],
  ["lessons", "lessons", "regen.sh"],
  ["benchmarks", "benchmarks", "the model is scripted"],
  ["grade", "runs/typos:solo:typos-1:1", "The tests' log"],
  ["attempt", "runs/typos:solo:typos-1:1?tab=changes", "words.txt"],
  ["missing", "runs/nobody", "there is no run `nobody`"],
];
const LOOKS = /** @type {const} */ ([
  ["light", "light", 1280],
  ["dark", "dark", 1280],
  ["narrow", "light", 390],
]);
const OVERFLOW = `[...document.querySelectorAll("html, #page, .pane")].some((box) => box.scrollWidth > box.clientWidth)`;
const LONG_LABEL = `[...document.querySelectorAll(".node > svg text")]
  .some((text) => text.getComputedTextLength() > text.parentElement.width.baseVal.value)`;

await browse(async (page) => {
  /** @type {string[]} */
  const faults = [];
  const inspect = async (/** @type {string} */ name) => {
    await page.locator("button[aria-disabled]").first().waitFor({ state: "detached" });
    await page.evaluate(axe.source);
    for (const [look, colorScheme, width] of LOOKS) {
      await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
      await page.setViewportSize({ width, height: 800 });
      if (await page.evaluate(OVERFLOW)) faults.push(`${name}, ${look}: it is wider than its window`);
      if (await page.evaluate(LONG_LABEL)) faults.push(`${name}, ${look}: a node's name is wider than its box`);
      /** @type {axe.AxeResults} */
      const { violations } = await page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })");
      faults.push(...violations.map(({ id, nodes }) => `${name}, ${look}: ${id} at ${nodes[0].html.slice(0, 160)}`));
      if (process.env.BOGIE_SCREENSHOTS) await page.screenshot({ path: `${process.env.BOGIE_SCREENSHOTS}/${name}-${look}.png` });
    }
    await page.setViewportSize({ width: 1280, height: 800 });
  };

  await page.goto(`${address}#/benchmarks`);
  await page.locator(".instances a[href]").first().click();
  await sees(page, ".trail", "solo · typos-1 · 1");
  for (const [name, route, words] of PAGES) {
    await page.evaluate(`location.hash = "/${route}"`);
    await sees(page, "#page", words);
    await inspect(name);
  }
  await page.goto(`file://${given[0]}`);
  await page.getByRole("link", { name: "notes", exact: true }).click();
  await sees(page, ".agent[open]", "NOTES.md");
  await page.evaluate("scrollTo(0, 0)");
  await inspect("shared");
  assert.deepEqual(faults, []);
});
