// Prints the milliseconds from asking for a run's address until the given words are painted. For the benchmark.

import { address, browse, given } from "./kit.mjs";

const [route, words] = given;

await browse(async (page) => {
  // The browser's own start is no part of it.
  await page.goto(`${new URL(address).origin}/assets/icon.svg`);
  await page.goto(`${address}#/${route}`, { waitUntil: "commit" });
  await page.waitForFunction(`document.querySelector(".pane")?.textContent.includes(${JSON.stringify(words)})`);
  const painted = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";
  console.log(await page.evaluate(painted));
});
