name: MPS

on:
  workflow_dispatch:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gpu-check:
    runs-on: macos-15
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install torch
      # A hosted runner can claim to have MPS, and then fail its first allocation.
      - id: probe
        run: |
          if python -c 'import torch; assert (torch.ones(2, device="mps") + 1).tolist() == [2, 2]'; then
            echo "works=true" >> "$GITHUB_OUTPUT"
          else
            echo "MPS cannot compute on this runner, so nothing was checked." >> "$GITHUB_STEP_SUMMARY"
          fi
      - if: steps.probe.outputs.works == 'true'
        run: make gpu-check PYTHON=python
      - if: always() && steps.probe.outputs.works == 'true'
        run: cat build/gpu-check/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always() && steps.probe.outputs.works == 'true'
        uses: actions/upload-artifact@v4
        with:
          name: gpu-check
          path: build/gpu-check
