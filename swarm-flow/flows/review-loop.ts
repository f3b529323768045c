import { defineFlow } from "bogie";

const REVIEW = {
  type: "object",
  properties: { approved: { type: "boolean" }, findings: { type: "array", items: { type: "string" } } },
  required: ["approved", "findings"],
};

export default defineFlow({
  meta: {
    name: "review-loop",
    description: "A coder works, and a fresh reviewer sends it back until it approves.",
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
    const coder = wf.agentSession({ label: "code", check });
    let prompt = task;
    let findings = "";
    for (let round = 1; round <= rounds; round++) {
      wf.phase(`round ${round}`);
      const work = await coder.ask(prompt);
      if (!work.ok) return wf.stop(`the coder failed: ${work.reason}`);
      const review = await wf.agent<{ approved: boolean; findings: string[] }>(
        `Review the change that was just made for this task; \`git status\` and \`git diff\` show it. Approve it ` +
          `unless something must be fixed.\n\nThe task:\n${task}\n\nIts author says:\n${work.value}`,
        { role: "reviewer", label: "review", schema: REVIEW },
      );
      if (!review.ok) return wf.stop(`the reviewer failed: ${review.reason}`);
      if (review.value.approved) return work.value;
      findings = review.value.findings.map((finding) => `- ${finding}`).join("\n");
      prompt = `A reviewer found these. Fix those that are real, and then sum up your whole change.\n${findings}`;
    }
    return wf.stop(`it was not approved in ${rounds} rounds:\n${findings}`);
  },
});
