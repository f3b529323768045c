import { defineFlow } from "bogie";

const PLAN = {
  type: "object",
  properties: { steps: { type: "array", items: { type: "string" }, minItems: 1, maxItems: 12 } },
  required: ["steps"],
};

export default defineFlow({
  meta: {
    name: "plan-execute",
    description: "A planner lists the steps, and a fresh agent does each in turn.",
    group: "Built in",
    input: {
      type: "object",
      properties: { task: { type: "string" }, check: { type: "string" } },
      required: ["task"],
      additionalProperties: false,
    },
  },
  async run(wf, { task, check }: { task: string; check?: string }) {
    wf.phase("plan");
    const plan = await wf.agent<{ steps: string[] }>(
      `Plan this task in as few steps as it needs. Each goes to an engineer who has not read the code.\n\n${task}`,
      { role: "planner", label: "plan", schema: PLAN },
    );
    if (!plan.ok) return wf.stop(`there is no plan: ${plan.reason}`);

    wf.phase("execute");
    const { steps } = plan.value;
    const done: string[] = [];
    for (const [index, step] of steps.entries()) {
      const work = await wf.agent(
        `The whole task:\n${task}\n\nDone so far:\n${done.join("\n") || "Nothing."}\n\nDo only this step:\n${step}`,
        { label: `step ${index + 1}`, check: index === steps.length - 1 ? check : undefined },
      );
      if (!work.ok) return wf.stop(`step ${index + 1} failed: ${work.reason}`);
      done.push(`${index + 1}. ${work.value}`);
    }
    return done.join("\n");
  },
});
