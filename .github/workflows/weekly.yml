name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  deep:
    name: make test-deep
    # One test needs 9 GB, which GitHub's runners have for public repositories only.
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
      - name: Make room for several TensorFlows
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make test-deep
