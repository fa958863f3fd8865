name: Wheels

on:
  workflow_dispatch:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install 'cibuildwheel>=4,<5'
      - run: python -m cibuildwheel --output-dir wheels
      - name: Install the wheel as a user would
        run: |
          python -m pip install --index-url https://download.pytorch.org/whl/cpu --constraint constraints.txt torch
          python -m pip install wheels/*.whl
      - name: Every part of the runtime passes its self-test
        run: python -c 'import sys; from opfuzz._native.self_test import broken_parts; sys.exit(broken_parts() or 0)'
      - run: opfuzz doctor
      - name: A host overrun is found with no flag
        env:
          OPFUZZ_LAB_DEFECTS: var_dim
        run: |
          opfuzz run --device lab --ops aten::var --time 30 --seed 1
          opfuzz list --device lab --kind memory --json | python -c 'import json, sys; assert json.load(sys.stdin)'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheels/*.whl
          if-no-files-found: error
