PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint benchmark

demo: $(VENV)/.installed
	@$(BIN)/tfp-cpe demo

test: $(VENV)/.installed
	$(BIN)/pytest -n 2

test-slow: $(VENV)/.installed
	$(BIN)/pytest -m slow -rP

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed
	$(BIN)/python benchmarks/training_step.py
	$(BIN)/python benchmarks/swag_collection.py

$(VENV)/.installed: setup.cfg
	@echo "Installing into $(VENV). The first time takes a few minutes."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@
