import { defineFlow } from "bogie";

const REVIEW = {
  type: "object",
  properties: { unmet: { type: "array", items: { type: "string" }, default: [] } },
  required: ["unmet"],
};

export default defineFlow({
  meta: {
    name: "spec",
    description: "Write a specification, have a person accept it, implement it, and review the work against it.",
    group: "Built in",
    input: {
      type: "object",
      properties: {
        task: { type: "string" },
        check: { type: "string" },
        rounds: { type: "integer", minimum: 1, default: 3 },
      },
      required: ["task"],
      additionalProperties: false,
    },
  },
  async run(wf, { task, check, rounds }: { task: string; check?: string; rounds: number }) {
    wf.phase("specify");
    const author = wf.agentSession({ role: "planner", label: "specify" });
    let spec = await author.ask(
      `Write a short specification for this task, as requirements that can be tested.\n\n${task}`,
    );
    for (let round = 0; spec.ok; round++) {
      const lastRound = round === rounds;
      const { decision, comments } = await wf.gate(`Is this specification right?\n\n${spec.value}`, { lastRound });
      if (decision === "accept") break;
      if (decision === "reject") return wf.stop(`the specification was rejected. ${comments}`);
      if (lastRound) return wf.stop(`the specification was not accepted after ${rounds} rounds of comments`);
      spec = await author.ask(`Revise it as these comments say, and give all of it again.\n\n${comments}`);
    }
    if (!spec.ok) return wf.stop(`there is no specification: ${spec.reason}`);

    const coder = wf.agentSession({ label: "implement", check });
    let prompt = `${task}\n\nMeet this specification, which the user has accepted:\n${spec.value}`;
    for (let round = 1; round <= rounds; round++) {
      wf.phase(`implement ${round}`);
      const work = await coder.ask(prompt);
      if (!work.ok) return wf.stop(`the coder failed: ${work.reason}`);
      const review = await wf.agent<{ unmet: string[] }>(
        `List the requirements of this specification that the workspace does not meet.\n\n${spec.value}`,
        { role: "reviewer", label: "review", schema: REVIEW },
      );
      if (!review.ok) return wf.stop(`the reviewer failed: ${review.reason}`);
      if (review.value.unmet.length === 0) return work.value;
      prompt = `These requirements are not met yet:\n- ${review.value.unmet.join("\n- ")}`;
    }
    return wf.stop(`${rounds} rounds were not enough. ${prompt}`);
  },
});
