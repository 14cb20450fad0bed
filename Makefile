# Every target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
PAPER ?= sutskever2014
BIN := $(VENV)/bin
INSTALL := $(PYTHON) scripts/install.py $(VENV)
# An environment whose Python has gone, as after a system upgrade, is never up to date.
SOURCES := pyproject.toml constraints.txt $(if $(realpath $(BIN)/python),,no-python)

.PHONY: install reproduce test test-fast test-gpu lint wheel-check lock bench no-python

install: $(VENV)/.installed

reproduce: $(VENV)/.installed
	$(BIN)/python reproduce.py $(PAPER) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-fast: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 -m fast $(ARGS)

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

# This needs no up-to-date environment, since an outdated lock may be what prevents one.
# The packages left out are torch's to choose: their versions differ between its builds.
lock:
	test -x $(BIN)/uv || $(MAKE) $(VENV)/.installed-dev
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 --no-annotate \
		--upgrade-package torch==2.13.0 \
		--no-emit-package cuda-toolkit --no-emit-package cuda-bindings --no-emit-package triton \
		--custom-compile-command 'make lock' --output-file constraints.txt $(ARGS)

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks.toolkits $(ARGS)

$(VENV)/.installed: $(SOURCES)
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: $(SOURCES)
	$(INSTALL) '.[dev,baseline,meteor]'
	touch $@ $(VENV)/.installed
