# Posts the report for a pull request from a fork, whose own job has a read-only token.
# It runs none of the fork's code. Keep it that way: never check out the pull request here.
name: gpu-repro comment

on: # zizmor: ignore[dangerous-triggers] the artifact is read as data only
  workflow_run:
    workflows: [gpu-repro]
    types: [completed]

permissions: {}

concurrency:
  group: gpu-repro-comment-${{ github.event.workflow_run.head_sha }}

jobs:
  comment:
    name: Comment
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest # never the machine that ran the fork's code
    timeout-minutes: 10
    permissions:
      actions: read # for the artifacts
      pull-requests: write # for the comment
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: gpu-repro-*
          path: ${{ runner.temp }}/results
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - uses: OWNER/gpu-repro/comment@v1
        with:
          results: ${{ runner.temp }}/results
