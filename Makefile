PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
PYTHONS ?= python3.11 python3.13
SLOW ?= slow or long
NOTEBOOKS ?= notebooks/*.ipynb
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-install lint docs notebooks benchmark

demo: $(VENV)/.installed
	@$(BIN)/tfp-cpe demo

test: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist worksteal -m "$(SLOW)" -rfP

test-install: $(VENV)/.installed
	tests/install.sh $(BIN)/python $(PYTHONS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build

notebooks: $(VENV)/.docs
	$(BIN)/python notebooks/refresh.py $(NOTEBOOKS)

benchmark: $(VENV)/.installed $(PEERS)/.installed $(PEERS)-jax/.installed $(PEERS)-laplace/.installed
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) --jax $(PEERS)-jax --laplace $(PEERS)-laplace $(if $(TABLE),--table $(TABLE))

$(VENV)/.installed: setup.cfg
	@echo "Installing into $(VENV). The first time takes a few minutes."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@

$(VENV)/.docs: $(VENV)/.installed
	@$(BIN)/pip install --quiet --editable ".[docs]"
	@touch $@

# Two come without their dependencies: keras-proba runs on our Keras, and bayesian-torch's layers need only torch.
# Release 0.2, which the commands are timed against, imports BeautifulSoup.
$(PEERS)/.installed: Makefile
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet torch==2.13.0 numpy numpyro
	$(PEERS)/bin/pip install --quiet --no-deps bayesian-torch keras-proba
	$(PEERS)/bin/pip install --quiet --target $(PEERS)/for-release beautifulsoup4
	touch $@

$(PEERS)-jax/.installed: Makefile
	$(PYTHON) -m venv $(PEERS)-jax
	$(PEERS)-jax/bin/pip install --quiet numpyro blackjax optax
	touch $@

$(PEERS)-laplace/.installed: Makefile
	$(PYTHON) -m venv $(PEERS)-laplace
	$(PEERS)-laplace/bin/pip install --quiet laplace-torch
	touch $@
