# Every target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
PAPER ?= sutskever2014
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: install reproduce test test-gpu lint wheel-check bench

install: $(VENV)/.installed

reproduce: $(VENV)/.installed
	$(BIN)/python reproduce.py $(PAPER) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

test-gpu: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/python -m pytest -m gpu $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.installed
	scripts/check-wheel $(BIN)/python

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks.toolkits $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,baseline,meteor]'
	touch $@ $(VENV)/.installed
