PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := pyproject.toml setup.py $(wildcard native/*.* guards/*.*)

.PHONY: run test lint test-installed conformance leaks sanitize bench clean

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
	PYTHONSAFEPATH=1 $(BIN)/pytest -q -n auto tests/frontend tests/executor tests/runtime

conformance: $(VENV)/with-dev
	$(BIN)/python conformance/run.py $(SUITES)

leaks: $(VENV)/with-dev
	$(BIN)/pytest -q -s --long tests/runtime/test_leaks.py

# Python is not built with the sanitizers, so their runtime is preloaded, and C++'s for LLVM's exceptions.
# They hold freed memory back, which the leak checks would take for growth.
sanitize: $(VENV)/with-dev
	CFLAGS="-g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer" CC=gcc \
		$(BIN)/python setup.py -q build --force --build-base build/sanitized --build-lib build/sanitized/lib
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
		PYTHONMALLOC=malloc PYTHONSAFEPATH=1 PYTHONPATH="$(CURDIR)/build/sanitized/lib" \
		$(BIN)/pytest -q --capture=sys --ignore=tests/runtime/test_leaks.py $(or $(TESTS),tests/runtime)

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
