PYTHON ?= python3
BIN := .venv/bin

.PHONY: fuzz test test-slow lint

fuzz: .venv/installed
	$(BIN)/hcqfuzz run --for 3m

test: .venv/installed-test
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m "not slow and not cluster"

test-slow: .venv/installed-test .venv/installed-torch
	$(BIN)/pytest -n 2 --dist loadgroup -m "slow or cluster"

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
