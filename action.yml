name: Bogie
description: Runs a task or a backlog in Bogie's sandbox, or verifies what a check proves about a change.

inputs:
  command:
    description: '`run` for a task, `work` for a backlog, or `verify`.'
    required: true
  task:
    description: For `run`, what to do.
  backlog:
    description: For `work`, the path of the backlog.
  check:
    description: Commands that must pass, one on each line.
  base:
    description: The commit or branch to start from. With `run`, it needs `--worktree` in `flags`.
  model:
    description: The model, as PROVIDER/NAME. By default, the first key in `env` decides.
  max-cost:
    description: The most dollars to spend.
  timeout:
    description: The most time to take, such as 30m.
  flags:
    description: Other flags of the command. Quotes group words, and nothing is expanded.
  accept:
    description: Statuses that pass the step besides `complete` and `proven`, such as `unproven`.
  working-directory:
    description: The folder to work in. By default, the top of the checkout.
  package:
    description: The path or URL of Bogie's .deb or tarball. By default, the Action builds Bogie and caches it.
  package-sha256:
    description: The checksum that `package` must have. A URL needs one.

outputs:
  status:
    description: How the run ended, such as `complete`; for `verify`, the finding, such as `proven`.
    value: ${{ steps.run.outputs.status }}
  exit-code:
    description: Bogie's exit code.
    value: ${{ steps.run.outputs.exit-code }}
  reason:
    description: Why it ended so.
    value: ${{ steps.run.outputs.reason }}
  result:
    description: The final answer of a complete run. A model wrote it, so do not put it into a script.
    value: ${{ steps.run.outputs.result }}
  run-id:
    description: The run's name, for `bogie show` in a later step.
    value: ${{ steps.run.outputs.run-id }}
  cost-usd:
    description: The dollars spent, if the model's price is known.
    value: ${{ steps.run.outputs.cost-usd }}
  branches:
    description: The local branches with finished work, one on each line.
    value: ${{ steps.run.outputs.branches }}
  patch-file:
    description: For `run`, the path of a patch with the agent's changes, if it made any.
    value: ${{ steps.run.outputs.patch-file }}
  json-file:
    description: The path of all that `--json` printed.
    value: ${{ steps.run.outputs.json-file }}

# Inputs reach the script only as JSON in a variable, so that no shell reads them.
runs:
  using: composite
  steps:
    - id: prepare
      name: Check the inputs
      shell: bash
      run: exec python3 "$GITHUB_ACTION_PATH/packaging/action.py" prepare
      env:
        BOGIE_ACTION_INPUTS: ${{ toJSON(inputs) }}

    - id: restore
      name: Look for an earlier build
      if: steps.prepare.outputs.cache-key != ''
      uses: actions/cache/restore@v5
      with:
        key: ${{ steps.prepare.outputs.cache-key }}
        path: ${{ steps.prepare.outputs.cache-folder }}

    - name: Build Bogie
      if: steps.prepare.outputs.cache-key != '' && steps.restore.outputs.cache-hit != 'true'
      shell: bash
      run: exec python3 "$GITHUB_ACTION_PATH/packaging/action.py" build

    # The build is saved now, because `actions/cache` alone saves nothing if the job fails.
    - name: Keep the build
      if: steps.prepare.outputs.cache-key != '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        key: ${{ steps.prepare.outputs.cache-key }}
        path: ${{ steps.prepare.outputs.cache-folder }}

    - id: run
      name: Run Bogie
      shell: bash
      run: exec python3 "$GITHUB_ACTION_PATH/packaging/action.py" run
      env:
        BOGIE_ACTION_INPUTS: ${{ toJSON(inputs) }}
