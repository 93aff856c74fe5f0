PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check install-check fixtures

demo: .venv/installed
	$(BIN)/perdure demo

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check:
	PYTHON=$(PYTHON) tests/installed/check.sh

fixtures: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m fixtures.make

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
