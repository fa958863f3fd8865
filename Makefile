PYTHON ?= python3
# The development version of torch. `make fuzz CONSTRAINTS=` takes whichever pip picks.
CONSTRAINTS ?= constraints.txt
TIME ?= 1m

BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: fuzz test lint install

fuzz: $(INSTALLED)
	$(BIN)/opfuzz run --time $(TIME)

test: $(INSTALLED)
	$(BIN)/python native/ops/build.py
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml CMakeLists.txt $(CONSTRAINTS) $(wildcard native/runtime/* native/tensors/* corpus/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS)) --editable '.[dev]'
	touch $@
