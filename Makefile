PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-dev demo docs test pairs lint

install: .venv/installed
install-dev: .venv/installed-dev

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml $(wildcard tests/servers/*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	$(BIN)/python tests/servers/install.py
	touch $@ .venv/installed

demo: install
	$(BIN)/python examples/demo.py demo

docs: install
	$(BIN)/python docs/generate.py

test: install-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

pairs: install-dev
	ALL_PAIRS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 tests/test_pairs.py

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
