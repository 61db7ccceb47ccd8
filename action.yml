name: gpu-repro
description: Check whether a GPU training script is reproducible, and say so on the pull request.
branding: {icon: repeat, color: green}

inputs:
  spec:
    description: >-
      Path of the spec. Several, one on each line, or a pattern such as `**/gpu-repro.yml` give one verdict and one
      comment.
    default: gpu-repro.yml
  backend:
    description: >-
      `container` starts the runs in the spec's image, or else in ours. `local` uses the `python` on the job's PATH.
      The default is `container`, unless the job is itself in a container and cannot start others.
  gpus:
    description: >-
      The GPUs to use: `all`, numbers, UUIDs or CDI names, with commas. A script that uses none does not pass,
      unless its spec says `device: cpu`.
    default: all
  against:
    description: Whether to run a pull request's base commit too, and say whether the numbers changed.
    default: "true"
  shard:
    description: >-
      `I/N` checks only the I-th of N even shares of the cases, and leaves the comment to a job that uses `merge`.
  merge:
    description: >-
      The folder into which the shards' artifacts were downloaded. They are merged into one verdict and one comment,
      and nothing is run.
  comment:
    description: Whether to post the report on the pull request, and suggest a confirmed fix.
    default: "true"
  upload:
    description: Whether to upload the report and the logs as an artifact.
    default: "true"
  fail:
    description: Whether a verdict other than `pass` fails the job.
    default: "true"
  token:
    description: >-
      The token for the comment and for fetching the base commit. It needs write access to pull requests, and never
      reaches the script.
    default: ${{ github.token }}

outputs:
  verdict:
    description: "`pass`, `fail`, or `error` if the check could not tell."
    value: ${{ steps.publish.outputs.verdict }}
  cost:
    description: >-
      Deterministic step time over as-written step time, such as 1.12, in the case where it is
      highest. Empty if unknown.
    value: ${{ steps.publish.outputs.cost }}
  report:
    description: Path of report.json. The other formats and the logs lie beside it.
    value: ${{ steps.publish.outputs.report }}

runs:
  using: composite
  steps:
    - name: Install gpu-repro
      id: install
      shell: bash
      env:
        GPU_REPRO_ROOT: ${{ github.action_path }}
      run: bash "$GPU_REPRO_ROOT/action/install.sh"

    # `timeout-minutes` on the Action's step also stops Publish, so the last verdict is taken down first.
    - name: Say that the check is running
      if: github.event.pull_request && !inputs.merge && !inputs.shard
      continue-on-error: true
      shell: bash
      env:
        GPU_REPRO_STEP: ${{ steps.install.outputs.step }}
        GPU_REPRO_SPEC: ${{ inputs.spec }}
        GPU_REPRO_COMMENT: ${{ inputs.comment }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec "$GPU_REPRO_STEP" start

    # A step of its own, so that the token is gone before any of the project's code runs.
    - name: Fetch the base commit
      if: (github.event.pull_request || github.event.merge_group) && !inputs.merge
      continue-on-error: true
      shell: bash
      env:
        GPU_REPRO_STEP: ${{ steps.install.outputs.step }}
        GPU_REPRO_SPEC: ${{ inputs.spec }}
        GPU_REPRO_AGAINST: ${{ inputs.against }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec "$GPU_REPRO_STEP" fetch

    # `exec`, because a cancelled job signals only the step's first process. This step has no token.
    - name: Check
      continue-on-error: true
      shell: bash
      env:
        GPU_REPRO_STEP: ${{ steps.install.outputs.step }}
        GPU_REPRO_OUT: ${{ steps.install.outputs.out }}
        GPU_REPRO_SPEC: ${{ inputs.spec }}
        GPU_REPRO_BACKEND: ${{ inputs.backend }}
        GPU_REPRO_JOB_CONTAINER: ${{ job.container.id }}
        GPU_REPRO_GPUS: ${{ inputs.gpus }}
        GPU_REPRO_AGAINST: ${{ inputs.against }}
        GPU_REPRO_SHARD: ${{ inputs.shard }}
        GPU_REPRO_MERGE: ${{ inputs.merge }}
      run: exec "$GPU_REPRO_STEP" check

    # Also after a crash or a cancellation: containers must go, and an older pass must not stay up.
    - name: Publish the report
      id: publish
      if: always() && steps.install.outputs.step
      shell: bash
      env:
        GPU_REPRO_STEP: ${{ steps.install.outputs.step }}
        GPU_REPRO_OUT: ${{ steps.install.outputs.out }}
        GPU_REPRO_SPEC: ${{ inputs.spec }}
        GPU_REPRO_BACKEND: ${{ inputs.backend }}
        GPU_REPRO_JOB_CONTAINER: ${{ job.container.id }}
        GPU_REPRO_GPUS: ${{ inputs.gpus }}
        GPU_REPRO_AGAINST: ${{ inputs.against }}
        GPU_REPRO_SHARD: ${{ inputs.shard }}
        GPU_REPRO_MERGE: ${{ inputs.merge }}
        GPU_REPRO_COMMENT: ${{ inputs.comment }}
        GPU_REPRO_UPLOAD: ${{ inputs.upload }}
        GPU_REPRO_FAIL: ${{ inputs.fail }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec "$GPU_REPRO_STEP" publish

    - name: Upload the results
      if: always() && steps.publish.outputs.artifact
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.publish.outputs.artifact }}
        path: ${{ steps.install.outputs.out }}
        overwrite: true
