description: Plan a feature, have the plan approved, build its parts at once, and mend until the tests pass.
input:
  type: object
  properties:
    task: { type: string }
    check: { type: string, default: make test }
  required: [task]
nodes:
  plan:
    agent: "Split this into parts that touch different files: ${input.task}"
    role: planner
    schema:
      type: object
      properties: { parts: { type: array, items: { type: string } } }
      required: [parts]
  approve:
    gate: "Build these? ${plan.parts}"
    revises: plan
  build:
    agent: "${item}"
    for_each: plan.parts
    worktree: true
  mend:
    needs: build
    max: 3
    until: test.ok
    loop:
      test: { command: "bash -c ${input.check}", allow_failure: true, repeatable: true }
      fix: { agent: "Fix this failure:\n${test.output}", when: not test.ok }
output: "${build}"
