# Each target sets up all that it needs, in .venv/ and .servers/.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := collector detectors recovery steadyrun dashboards runbooks

.PHONY: install demo test test-fast lint bench servers pins

.venv/installed-dev: EXTRAS := [dev]
# pip would compile on one core, and the libraries' own tests too.
.venv/installed .venv/installed-dev: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.$(EXTRAS)'
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib $(PACKAGES) || true
	touch .venv/installed $@

install: .venv/installed

demo: install
	$(BIN)/steadyrun demo $(ARGS)

servers: .venv/installed-dev
	$(BIN)/python -m tests.system.servers

test: servers
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

test-fast: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 -m 'not system and not slow' $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: servers
	$(BIN)/python -m benchmarks $(ARGS)

pins: .venv/installed-dev
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
