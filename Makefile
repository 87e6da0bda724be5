PYTHON ?= python3
CONFIG ?= config.yaml
PORT ?= 8000
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint integration constraints

run: .venv/run-installed
	$(BIN)/allroads serve --config $(CONFIG) --port $(PORT)

test: .venv/test-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "allroads needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/run-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing allroads into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[local]'
	@touch $@

.venv/test-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing allroads and its test tools into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[local,semantic,redis,dev]'
	@touch $@ .venv/run-installed

constraints: .venv/test-installed
	{ echo "# The versions that allroads is tested with. To renew them: make constraints"; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt
