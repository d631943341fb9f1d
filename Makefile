PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint .constraints.txt

.PHONY: run test test-integration lint openapi soak bench accuracy constraints

run: .venv/.has-plots .venv/.has-formats
	$(BIN)/betahat serve $(ARGS)

test: .venv/.has-dev
	$(BIN)/pytest $(ARGS)

test-integration: .venv/.has-dev .venv/.has-integration
	$(BIN)/pytest -m integration $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check service tests
	$(BIN)/ruff format --check service tests
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: .venv/.has-plots
	$(BIN)/betahat openapi > .venv/openapi.json
	mv .venv/openapi.json openapi/openapi.json

soak: .venv/.has-dev
	$(BIN)/python -m tests.soak $(ARGS)

bench: .venv/.has-dev
	$(BIN)/python -m tests.benchmarks $(ARGS)

accuracy: .venv/.has-dev
	$(if $(NIST),,$(error Name the folder of NIST's files: make accuracy NIST=<folder>))
	$(BIN)/python -m tests.benchmarks.accuracy "$(NIST)"

# Pins the versions now in .venv, for every install here and in the Dockerfile.
constraints: .venv/.has-dev .venv/.has-integration
	$(BIN)/python -m pip freeze --exclude-editable > .constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("betahat needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

# One marker file for each extra of pyproject.toml that is installed.
.venv/.has-%: pyproject.toml .constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@touch $@
