description: Plan a task, have the plan approved, and carry it out.
input:
  type: object
  properties:
    task: { type: string }
  required: [task]
nodes:
  plan:
    agent: "Plan this: ${input.task}"
    role: planner
  approve:
    gate: "Is this plan right?\n\n${plan}"
    revises: plan
  build:
    agent: "Carry out this plan: ${plan}"
    needs: approve
