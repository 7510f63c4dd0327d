PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := pyproject.toml setup.py $(wildcard native/*.* guards/*.*)

.PHONY: run test lint test-installed bench clean

run: $(VENV)/with-nothing
	$(BIN)/python examples/heat.py

test: lint
	$(BIN)/pytest -q -n auto

lint: $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests that depend on the Python version, against a built wheel instead of the checkout.
test-installed: $(BIN)/pip
	$(BIN)/pip install -q ".[test]"
	$(BIN)/pytest -q -n auto tests/frontend tests/executor tests/runtime

bench: $(VENV)/with-peers
	$(BIN)/python benchmarks/run.py $(PROGRAMS)

clean:
	rm -rf .venv* build dist *.egg-info sot/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q -e ".$(if $(filter-out nothing,$*),[$*])"
	$(BIN)/python -m compileall -q sot
	touch $@
