PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-deploy test-slow lint bench gpu-check docs

demo: $(VENV)/.installed
	$(BIN)/hedgerow sweep quickstart

test: $(VENV)/.developing
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-deploy: $(VENV)/.developing
	$(BIN)/pytest -m namespaces

test-slow: $(VENV)/.developing
	$(BIN)/pytest -m slow

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed .venv-pfl
	$(BIN)/python -m benchmarks $(PARTS)

gpu-check: $(VENV)/.installed
	$(BIN)/python -m benchmarks.gpu_check

docs: $(VENV)/.installed
	$(BIN)/python -m fl_app.config.reference docs/configuration.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/.developing: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ $(VENV)/.installed

# pfl pins libraries that Flower cannot share, so its packages live apart.
.venv-pfl: | $(BIN)/python
	$(PIP) --target $@ pfl==0.6.0
