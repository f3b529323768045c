import { defineFlow } from "bogie";

export default defineFlow({
  meta: {
    name: "debate",
    description: "Several agents propose a way and answer one another; then one agent decides and acts.",
    group: "Built in",
    input: {
      type: "object",
      properties: {
        task: { type: "string" },
        check: { type: "string" },
        n: { type: "integer", minimum: 1, default: 3 },
        rounds: { type: "integer", minimum: 1, default: 2 },
      },
      required: ["task"],
      additionalProperties: false,
    },
  },
  async run(wf, { task, check, n, rounds }: { task: string; check?: string; n: number; rounds: number }) {
    const debaters = Array.from({ length: n }, (_, index) =>
      wf.agentSession({ role: "explorer", label: `debater ${index + 1}` }),
    );
    let prompt = `Study this task, and argue briefly for the best way to do it.\n\n${task}`;
    let views = "";
    for (let round = 1; round <= rounds; round++) {
      wf.phase(`round ${round}`);
      const said = await wf.parallel(debaters.map((debater) => () => debater.ask(prompt)));
      views = said.map((view, index) => (view.ok ? `## Debater ${index + 1}\n${view.value}\n\n` : "")).join("");
      if (!views) return wf.stop(`no debater answered: ${said.map((view) => !view.ok && view.reason).join("; ")}`);
      prompt = `These are all the views, yours included. Test them against the code, and give yours again.\n\n${views}`;
    }

    wf.phase("decide");
    const work = await wf.agent(`${task}\n\nOthers have debated this. Take what holds up.\n\n${views}`, {
      label: "decide",
      check,
    });
    return work.ok ? work.value : wf.stop(work.reason);
  },
});
