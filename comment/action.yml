name: gpu-repro comment
description: In a workflow_run workflow, post the reports that a fork's pull request uploaded. They are treated as data.

inputs:
  results:
    description: The folder into which the artifacts were downloaded.
    required: true
  token:
    description: The token for the comment. It needs write access to pull requests.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - name: Install gpu-repro
      id: install
      shell: bash
      env:
        GPU_REPRO_ROOT: ${{ github.action_path }}/..
      run: bash "$GPU_REPRO_ROOT/action/install.sh"

    - name: Post the reports
      shell: bash
      env:
        GPU_REPRO_STEP: ${{ steps.install.outputs.step }}
        GPU_REPRO_OUT: ${{ inputs.results }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec "$GPU_REPRO_STEP" relay
