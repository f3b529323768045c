import { defineFlow } from "bogie";

export default defineFlow({
  meta: {
    name: "solo",
    description: "One agent does the task. The baseline for the others.",
    group: "Built in",
    input: {
      type: "object",
      properties: { task: { type: "string" }, check: { type: "string" } },
      required: ["task"],
      additionalProperties: false,
    },
  },
  async run(wf, { task, check }: { task: string; check?: string }) {
    const work = await wf.agent(task, { label: "solve", check });
    return work.ok ? work.value : wf.stop(work.reason);
  },
});
