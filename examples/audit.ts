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
    const findings = wf.compact(await wf.parallel(files.map(review), { limit: 8 })).flatMap((each) => each.findings);
    if ((await wf.human(`Fix ${findings.length} findings?`, { options: ["yes", "no"] })) === "no") wf.stop("declined");
    return wf.budget({ tokens: 500_000 }, (wf) => wf.agent(`Fix these:\n${findings.join("\n")}`));
  },
});
