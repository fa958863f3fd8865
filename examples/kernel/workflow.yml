# Checks CUDA kernels on a runner with no GPU. Save it as .github/workflows/kernels.yml, and set the
# repository variable OPFUZZ_URL to where you clone opfuzz from, with `@` and a commit.
name: kernels
on: [push, pull_request]
permissions:
  contents: read
  security-events: write
jobs:
  smoke:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install --requirement requirements.txt "git+$OPFUZZ_URL"
        env:
          OPFUZZ_URL: ${{ vars.OPFUZZ_URL }}
      - name: Build with nvcc from pip
        run: |
          CUDA_HOME=$(python -c 'import nvidia; print(nvidia.__path__[0])')/cu13
          export CUDA_HOME
          ln -sf libcudart.so.13 "$CUDA_HOME/lib/libcudart.so"
          python build.py
      - run: opfuzz smoke --device cudasim --load build/mine.so --sarif smoke.sarif
      - uses: github/codeql-action/upload-sarif@v4 # needs code scanning; drop it otherwise
        if: ${{ !cancelled() && hashFiles('smoke.sarif') != '' }}
        with:
          sarif_file: smoke.sarif
