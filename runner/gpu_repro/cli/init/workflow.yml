name: gpu-repro

on:
  pull_request:
  merge_group:
  workflow_dispatch:

permissions: {}

# A new push cancels the check of the one before it, which frees the GPU.
concurrency:
  group: gpu-repro-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: Reproducibility
    # A fork's pull request would run a stranger's code on your machine. A fork can edit this line,
    # so also require approval for outside contributors under Settings > Actions.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/gpu-repro@v1

  # GitHub counts the skipped check as a pass, so this one fails in its place. Require both.
  fork:
    name: Fork not checked
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - run: |
          echo "::error title=gpu-repro::A pull request from a fork is not checked. Read it, then push it to a branch here."
          exit 1
