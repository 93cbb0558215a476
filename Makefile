# Each target makes its own environment. `make test TORCH=2.14.1` picks the version of torch, and
# `PYTHON=python3.13` the interpreter.
TORCH ?= 2.13.0
PYTHON ?= python3
VENV ?= .venv-$(notdir $(PYTHON))-torch-$(TORCH)
LIBRARIES_VENV ?= $(VENV)-libraries
BIN = $(VENV)/bin
PARALLEL_PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: compiled demo quick test test-devices libraries lint bench bench-devices

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

# Tests start many processes, and trials write no bytecode, so each would compile the package anew.
compiled: $(VENV)/installed-test
	$(BIN)/python -m compileall -q graphscope

quick: compiled
	$(PARALLEL_PYTEST) -m "not slow" $(PYTEST_ARGS)

test: compiled
	$(PARALLEL_PYTEST) $(PYTEST_ARGS)

# On a GPU if torch is built for one, and otherwise on pretend devices, which need g++.
test-devices: $(VENV)/installed-test
	$(BIN)/python -m tests.devices -m pytest -m cuda $(PYTEST_ARGS)
	PRETEND_MPS=1 $(BIN)/python -m tests.devices -m pytest tests/devices/test_mps.py $(PYTEST_ARGS)

# So many packages would change what the other tests import, so they get an environment apart.
libraries: $(LIBRARIES_VENV)/installed-libraries
	$(LIBRARIES_VENV)/bin/python -m pytest tests/libraries $(PYTEST_ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.overhead

bench-devices: $(VENV)/installed-bench
	$(BIN)/python -m tests.devices -m benchmarks.device_calls

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==$(TORCH) --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet torch==$(TORCH) --editable ".[$*]"
	touch $@

$(LIBRARIES_VENV)/installed-libraries: pyproject.toml
	$(PYTHON) -m venv $(LIBRARIES_VENV)
	$(LIBRARIES_VENV)/bin/python -m pip install --quiet torch==$(TORCH) --editable ".[libraries]"
	touch $@
