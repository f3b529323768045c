import { defineFlow } from "bogie";

export default defineFlow({
  meta: {
    name: "team",
    description: "A leader fills a task board, teammates work it off, and the leader checks the whole.",
    group: "Built in",
    input: {
      type: "object",
      properties: {
        task: { type: "string" },
        check: { type: "string" },
        n: { type: "integer", minimum: 1, default: 3 },
      },
      required: ["task"],
      additionalProperties: false,
    },
  },
  async run(wf, { task, check, n }: { task: string; check?: string; n: number }) {
    const names = Array.from({ length: n }, (_, index) => `mate${index + 1}`);
    const as = (member: string) => ({ label: member, team: { name: "team", member } });
    const leader = wf.agentSession(as("leader"));

    wf.phase("plan");
    const plan = await leader.ask(
      `You lead ${names.join(", ")}, who share one workspace. Put the work for this task on the board, so that ` +
        `tasks which touch one file come after one another. Change nothing yourself yet.\n\n${task}`,
    );
    if (!plan.ok) return wf.stop(`the leader failed: ${plan.reason}`);

    wf.phase("work");
    const prompt = `Your team's task:\n${task}\n\nClaim a task from the board, do it and mark it done, until none is left.`;
    await wf.parallel(names.map((name) => () => wf.agent(prompt, as(name))));

    wf.phase("finish");
    const whole = await leader.ask("The others have stopped. Read the board, finish what is missing, and sum up.", {
      check,
    });
    return whole.ok ? whole.value : wf.stop(whole.reason);
  },
});
