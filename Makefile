PYTHON ?= python3
# The development version of torch. `make fuzz CONSTRAINTS=` takes whichever pip picks.
CONSTRAINTS ?= constraints.txt
TIME ?= 1m
TRIAGE_TIME ?= 1m
GPU_PYTHON ?= 3.12
# `make gpu-check` replays the simulated buckets of this database.
DB ?= $(wildcard opfuzz.db)

# pip compiles nothing here, and without caches each import of torch takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALLED := .venv/installed
# The environment whose torch has PTX for every CUDA kernel.
CUDA_ENV ?= .venv-cuda
CUDA_BIN := $(CUDA_ENV)/bin
# The environment of someone who writes kernels: PyPI's torch for CUDA, with Triton, and nvcc.
KERNELS_ENV ?= .venv-kernels
COMPILED := CMakeLists.txt $(shell find native/runtime native/tensors native/cudasim -type f)
SHIPPED := $(wildcard native/ops/lab.* native/ops/faults.* corpus/*)

# Goes before an interpreter's first use, since what an old one has made would be kept.
NEW_ENOUGH := -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	"opfuzz needs Python 3.11 or later, and {1} is {2}.{3}. {0}".format( \
	sys.argv[1], sys.executable, *sys.version_info))'
CHECK_PYTHON := $(PYTHON) $(NEW_ENOUGH) 'Name another, as in: make PYTHON=python3.12'
# Makes the environment that is named, unless it is there.
define MAKE_ENV
@test -x $(1)/bin/python || $(CHECK_PYTHON)
test -x $(1)/bin/python || $(PYTHON) -m venv $(1)
@$(1)/bin/python $(NEW_ENOUGH) 'Remove $(1), and run make again.'
endef

.DELETE_ON_ERROR:
.PHONY: fuzz fuzz-cuda planted smoke test test-all test-cuda test-kernels lint
.PHONY: install install-cuda install-kernels gpu-check gpu-wheels build/without-torch.txt

fuzz: $(INSTALLED)
	$(BIN)/opfuzz run --time $(TIME) --triage-time $(TRIAGE_TIME)

fuzz-cuda: $(CUDA_ENV)/installed
	$(CUDA_BIN)/opfuzz run --device cudasim --time $(TIME) --triage-time 3m
	@$(CUDA_BIN)/opfuzz list --device cudasim --kind memory --kind crash --status confirmed --csv \
		| sed -n 2,4p | cut -d '"' -f 2 | while read -r id; do echo; $(CUDA_BIN)/opfuzz show $$id; done
	@printf '\nFor the rest: %s\n' '$(CUDA_BIN)/opfuzz list --device cudasim'

planted: $(INSTALLED)
	$(BIN)/python native/ops/build.py
	OPFUZZ_CACHE=build/cache $(BIN)/python native/ops/lab.py

# With its defects off, lab has to pass. The database is new, so that only the commit decides.
smoke: planted
	rm -f build/smoke.db*
	OPFUZZ_CACHE=build/cache $(BIN)/opfuzz smoke --device lab --db build/smoke.db \
		$(addprefix --ops aten::,linear var constant_pad_nd cat mm dot addmv addr baddbmm)

test: planted
	$(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/cuda --ignore tests/kernels

test-cuda: $(CUDA_ENV)/installed
	$(CUDA_BIN)/pytest --numprocesses 2 --dist loadfile tests/cuda

test-kernels: $(KERNELS_ENV)/installed
	$(KERNELS_ENV)/bin/pytest --numprocesses 2 --dist loadfile tests/kernels

test-all: test test-cuda test-kernels

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

install-cuda: $(CUDA_ENV)/installed

install-kernels: $(KERNELS_ENV)/installed

# Beside the torch that $(PYTHON) has, and from build/wheels alone where there are any.
# With no GPU: make gpu-check PYTHON=.venv-cuda/bin/python OPFUZZ_SIMULATE_CUDA=1
WHEEL := $(wildcard build/wheels/opfuzz-*.whl)
PIP_TO_SITE := $(PYTHON) -m pip install --quiet --target build/gpu-site \
	$(if $(WHEEL),--no-index --find-links build/wheels)

gpu-check: build/without-torch.txt
	rm -rf build/gpu-site
	$(PIP_TO_SITE) --requirement $<
	$(PIP_TO_SITE) --upgrade --no-deps $(or $(WHEEL),.)
	PYTHONPATH="$$PWD/build/gpu-site" $(PYTHON) benchmarks/gpu_check.py \
		$(if $(DB),--db "$(DB)") $(GPU_CHECK_FLAGS)

# For a Linux GPU machine with no network. Run it on one that has, and copy build/wheels along.
gpu-wheels: build/without-torch.txt
	rm -rf build/wheels
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir build/wheels .
	$(PYTHON) -m pip download --quiet --only-binary=:all: --dest build/wheels --requirement $< \
		--python-version $(GPU_PYTHON) $(foreach tag,1 2014 _2_28,--platform manylinux$(tag)_x86_64)

build/without-torch.txt: pyproject.toml
	@$(CHECK_PYTHON)
	mkdir -p build
	$(PYTHON) -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
		< $< | grep -v '^torch' > $@

$(INSTALLED): pyproject.toml $(CONSTRAINTS) $(COMPILED) $(SHIPPED)
	$(call MAKE_ENV,.venv)
	$(BIN)/pip install --quiet --no-compile $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS)) --editable '.[dev]'
	$(BIN)/python -W ignore -c 'import torch'
	touch $@

$(CUDA_ENV)/has-torch:
	@$(CHECK_PYTHON)
	@echo "This downloads about 4 GB, once, and takes 9 GB in $(CUDA_ENV)."
	$(PYTHON) -m venv build/installer
	build/installer/bin/pip install --quiet 'py-rattler>=0.30,<0.31'
	build/installer/bin/python native/cudasim/install_torch.py $(CUDA_ENV)
	touch $@

$(CUDA_ENV)/installed: $(CUDA_ENV)/has-torch pyproject.toml $(COMPILED) $(SHIPPED)
	$(CUDA_BIN)/python -m pip install --quiet --no-compile --root-user-action ignore \
		--editable '.[cluster,seeds]' pytest pytest-xdist
	$(CUDA_BIN)/python -W ignore -c 'import torch'
	touch $@

$(KERNELS_ENV)/installed: examples/kernel/requirements.txt pyproject.toml $(COMPILED) $(SHIPPED)
	$(call MAKE_ENV,$(KERNELS_ENV))
	$(KERNELS_ENV)/bin/pip install --quiet --no-compile --requirement $< --editable . pytest pytest-xdist
	$(KERNELS_ENV)/bin/python -W ignore -c 'import torch, triton'
	touch $@
