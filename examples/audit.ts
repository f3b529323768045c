/// <reference path="../swarm-flow/flows/bogie.d.ts" />
import { defineFlow } from "bogie";

const FINDINGS = {
  type: "object",
  properties: { findings: { type: "array", items: { type: "string" } } },
  required: ["findings"],
};

export default defineFlow({
  meta: { name: "audit", description: "Review each file, then fix what is found." },
  prepare: ({ argv }) => ({ files: argv }),
  async run(wf, { files }) {
    const review = (file: string) => () =>
      wf.agent<{ findings: string[] }>(`Review ${file}.`, { role: "reviewer", schema: FINDINGS });
    const reviews = wf.compact(await wf.parallel(files.map(review), { limit: 8 }));
    if (reviews.length < files.length) wf.stop(`${files.length - reviews.length} files could not be reviewed`);
    const findings = reviews.flatMap((each) => each.findings);
    if (findings.length === 0) return "Nothing was found.";
    if ((await wf.human(`Fix ${findings.length} findings?`, { options: ["yes", "no"] })) === "no") wf.stop("declined");
    const fix = await wf.budget({ tokens: 500_000 }, (wf) => wf.agent(`Fix these:\n${findings.join("\n")}`));
    return fix.ok ? fix.value : wf.stop(fix.reason);
  },
});
