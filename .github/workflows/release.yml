name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: Build and check every artefact
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - name: The tag is the version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(cat rlops/_core/VERSION)"
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
      - name: Install the emulator, and make room for several TensorFlows
        run: |
          sudo apt-get update
          sudo apt-get install -y qemu-user libc6-arm64-cross
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make test-wheels
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  test:
    name: ${{ matrix.os }}, TensorFlow ${{ matrix.tensorflow }}, Python ${{ matrix.python }}
    needs: build
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-24.04, wheel: manylinux_2_17_x86_64, tensorflow: "2.16", python: "3.10"}
          - {os: ubuntu-24.04, wheel: manylinux_2_17_x86_64, tensorflow: "2.22", python: "3.14"}
          - {os: ubuntu-24.04-arm, wheel: manylinux_2_17_aarch64, tensorflow: "2.16", python: "3.10"}
          - {os: ubuntu-24.04-arm, wheel: manylinux_2_17_aarch64, tensorflow: "2.22", python: "3.14"}
          - {os: macos-15, wheel: macosx_12_0_arm64, tensorflow: "2.16", python: "3.11"}
          - {os: macos-15, wheel: macosx_12_0_arm64, tensorflow: "2.22", python: "3.14"}
          - {os: macos-15-intel, wheel: macosx_10_15_x86_64, tensorflow: "2.16", python: "3.11"}
    env:
      TENSORFLOW: tensorflow==${{ matrix.tensorflow }}.*
      WHEEL: ${{ matrix.wheel }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - name: Install the wheel, and remove the source so that the tests cannot import it
        run: |
          python -m pip install "$TENSORFLOW" dist/*[-.]"$WHEEL".whl pytest hypothesis scipy
          rm -r rlops
      - run: rlops doctor
      - run: python -m pytest tests/native -m "not slow"

  build-on-macos:
    name: Compile with Apple's compiler
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install . pytest hypothesis scipy
        env:
          RLOPS_BUILD_NATIVE: require
      - run: rm -r rlops && rlops doctor && python -m pytest tests/native -m "not slow"
