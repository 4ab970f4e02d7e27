name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  slow:
    name: make ${{ matrix.target }}
    # `stress` needs 9 GB, which GitHub's runners have for public repositories only.
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        target: [mutate, test-deep, check-resume, check-tensorflows, stress]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: python -m pip install -c constraints/rlops.txt uv
      - run: make ${{ matrix.target }}
