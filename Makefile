PYTHON ?= python3
# The development version of torch. `make fuzz CONSTRAINTS=` takes whichever pip picks.
CONSTRAINTS ?= constraints.txt
TIME ?= 1m
GPU_PYTHON ?= 3.12

# pip compiles nothing here, and without caches each import of torch takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: fuzz planted smoke test test-all lint install gpu-check gpu-wheels

fuzz: $(INSTALLED)
	$(BIN)/opfuzz run --time $(TIME)

planted: $(INSTALLED)
	$(BIN)/python native/ops/build.py
	OPFUZZ_CACHE=build/cache $(BIN)/python native/ops/lab.py

# With its defects off, lab has to pass. The database is new, so that only the commit decides.
smoke: planted
	rm -f build/smoke.db*
	OPFUZZ_CACHE=build/cache $(BIN)/opfuzz smoke --device lab --db build/smoke.db \
		$(addprefix --ops aten::,linear var constant_pad_nd cat mm dot addmv addr baddbmm)

test: planted
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

test-all: planted
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# Beside the torch that $(PYTHON) has, and from build/wheels alone where there are any.
WHEEL := $(wildcard build/wheels/opfuzz-*.whl)
PIP_TO_SITE := $(PYTHON) -m pip install --quiet --target build/gpu-site \
	$(if $(WHEEL),--no-index --find-links build/wheels)

gpu-check: build/without-torch.txt
	rm -rf build/gpu-site
	$(PIP_TO_SITE) --requirement $<
	$(PIP_TO_SITE) --upgrade --no-deps $(or $(WHEEL),.)
	PYTHONPATH=$(CURDIR)/build/gpu-site $(PYTHON) benchmarks/gpu_check.py $(GPU_CHECK_FLAGS)

# For a Linux GPU machine with no network. Run it on one that has, and copy build/wheels along.
gpu-wheels: build/without-torch.txt
	rm -rf build/wheels
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir build/wheels .
	$(PYTHON) -m pip download --quiet --only-binary=:all: --dest build/wheels --requirement $< \
		--python-version $(GPU_PYTHON) $(foreach tag,1 2014 _2_28,--platform manylinux$(tag)_x86_64)

build/without-torch.txt: pyproject.toml
	mkdir -p build
	$(PYTHON) -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
		< $< | grep -v '^torch' > $@

$(INSTALLED): pyproject.toml CMakeLists.txt $(CONSTRAINTS) $(wildcard native/runtime/* native/tensors/* native/ops/lab.* native/ops/faults.* corpus/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS)) --editable '.[dev]'
	$(BIN)/python -W ignore -c 'import torch'
	touch $@
