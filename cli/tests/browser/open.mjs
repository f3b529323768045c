// Prints the milliseconds from asking for a run's address until its page is painted. For the benchmark.

import { address, browse, given, sees } from "./kit.mjs";

const [route, words] = given;

await browse(async (page) => {
  // The browser's own start is no part of it.
  await page.goto(`${new URL(address).origin}/assets/icon.svg`);
  await page.addInitScript(() => {
    const painted = new Promise((done) => {
      const afterFrame = () => requestAnimationFrame(() => setTimeout(() => done(performance.now())));
      document.addEventListener("shown", afterFrame);
    });
    Object.assign(window, { painted });
  });
  await page.goto(`${address}#/${route}`);
  const milliseconds = await page.evaluate("painted");
  await sees(page, ".pane", words);
  console.log(String(milliseconds));
});
