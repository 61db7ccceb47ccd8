# Spreads the cases of a matrix over several runners, and merges them into one verdict and one comment.
# Use it in place of gpu-repro.yml, and make `merge` and `fork` the required checks.
name: gpu-repro

on:
  pull_request:
  merge_group:
  workflow_dispatch:

permissions: {}

concurrency:
  group: gpu-repro-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: Shard ${{ matrix.shard }}
    # A fork's pull request would run a stranger's code on your machine. A fork can edit this line,
    # so also require approval for outside contributors under Settings > Actions.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: {"shard": ["1/2", "2/2"]} # as `gpu-repro plan --shards 2` prints it
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/gpu-repro@v1
        with:
          shard: ${{ matrix.shard }}

  merge:
    name: Reproducibility
    needs: check
    # Also when a shard failed or was lost: an older pass must not stay up.
    if: always() && needs.check.result != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      # The spec's name finds the comment, even if no shard left a report.
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true # the next step reports what is missing
        with:
          pattern: gpu-repro-*-shard-*
          path: ${{ runner.temp }}/shards
      - uses: OWNER/gpu-repro@v1
        with:
          merge: ${{ runner.temp }}/shards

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
