name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_call:

permissions: {}

concurrency:
  group: ci-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Lint and test
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # The test image's Python is 3.11, and it gets the wheel of torch that this one downloads.
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Install micromamba
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/mamba" --override-channels -c conda-forge micromamba
          sudo ln -s "$RUNNER_TEMP/mamba/bin/micromamba" /usr/local/bin/
      - name: Run every check
        env:
          # The slow tests run each week, and before a release.
          GPU_REPRO_SLOW_TESTS: ${{ (github.event_name == 'schedule' || github.ref_type == 'tag') && '1' || '' }}
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
        run: sudo --preserve-env=GPU_REPRO_SLOW_TESTS,PIP_EXTRA_INDEX_URL env "PATH=$PATH" bash .ci/run
