/// <reference path="./bogie.d.ts" />
import { defineFlow } from "bogie";

// Try it at no cost with `bogie flow test starter -- "a task"`.
export default defineFlow({
  meta: {
    name: "starter",
    description: "Look first, then act.",
    input: {
      type: "object",
      properties: { task: { type: "string" }, check: { type: "string" } },
      required: ["task"],
    },
  },
  async run(wf, { task, check }: { task: string; check?: string }) {
    wf.phase("look");
    const look = (what: string) => () => wf.agent(`Find ${what} for this task:\n${task}`, { role: "explorer" });
    const notes = wf.compact(await wf.parallel(["the code", "the tests"].map(look)));

    wf.phase("act");
    const work = await wf.agent(`${task}\n\nWhat others found:\n${notes.join("\n\n")}`, { check });
    return work.ok ? work.value : wf.stop(work.reason);
  },
});
