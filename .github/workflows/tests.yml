# The quick tests and those that build the runner, on each host. `.ci/run` is the full suite, which
# needs Debian and root.
name: Tests
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  quick:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install torch without CUDA
        if: runner.os == 'Linux'
        run: python -m pip install --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
      - run: python -m pip install --constraint constraints.txt --editable '.[dev]'
      - name: Run the tests, and list those that this host cannot run
        run: python -m pytest -n auto --dist worksteal -rsfE -m 'not (network or root or tools or slow)'
        env:
          PYTHONUTF8: "1" # the tests read and write their own text files without naming an encoding
