PYTHON ?= python3
CONFIG ?= config.yaml
PORT ?= 8000
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
INTEGRATION_PIP := .venv-integration/bin/pip install --quiet --disable-pip-version-check \
  --constraint .venv-integration/constraints.txt

.PHONY: run test lint integration constraints

run: .venv/run-installed
	$(BIN)/allroads serve --config $(CONFIG) --port $(PORT)

test: .venv/test-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# LiteLLM's proxy pins some packages to other versions than constraints.txt, so it has its own environment.
integration: .venv-integration/installed tests/integration/node_modules/installed
	.venv-integration/bin/pytest -m integration tests/integration

.venv-integration/installed: pyproject.toml constraints.txt tests/integration/requirements.txt
	$(PYTHON) -m venv .venv-integration
	grep -Ev '^(litellm|rich|opentelemetry-.*)==' constraints.txt > .venv-integration/constraints.txt
	$(INTEGRATION_PIP) --editable . --requirement tests/integration/requirements.txt
	.venv-integration/bin/python tests/integration/proxy_requirements.py > .venv-integration/proxy.txt
	$(INTEGRATION_PIP) --requirement .venv-integration/proxy.txt
	@touch $@

tests/integration/node_modules/installed: tests/integration/package.json
	npm install --prefix tests/integration --no-package-lock --no-audit --no-fund
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "allroads needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/run-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing allroads into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[local]'
	@$(BIN)/python -m compileall -q router
	@touch $@

.venv/test-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing allroads and its test tools into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[local,semantic,steps,redis,otel,dev]'
	@$(BIN)/python -m compileall -q router
	@touch $@ .venv/run-installed

constraints: .venv/test-installed
	{ echo "# The versions that allroads is tested with. To renew them: make constraints"; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt
