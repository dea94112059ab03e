# Each target makes the virtual environment and finds a Redis server by itself.
# Pass options with ARGS, as in: make test ARGS="-k lane"

VENV ?= .venv
INSTALLED := $(VENV)/.installed
BIN := $(VENV)/bin
RUN := scripts/with-tools $(VENV)
# Tests start hundreds of processes. Where bytecode is not written, each would compile the package again.
PYTEST := $(BIN)/python -m compileall -q lanework && $(RUN) python -m pytest -n 4

.PHONY: test demo test-rest test-all lint bench chaos matrix

test: $(INSTALLED)
	$(PYTEST) -m "not external and not slow" $(ARGS)

demo: $(INSTALLED)
	$(RUN) python -m examples.shop.demo $(ARGS)

test-rest: $(INSTALLED)
	scripts/install-test-tools
	$(PYTEST) -m "external or slow" $(ARGS)

test-all: $(INSTALLED)
	scripts/install-test-tools
	$(PYTEST) $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict lanework
	$(BIN)/lint-imports
	scripts/install-luacheck
	$(BIN)/python scripts/check_lua.py

bench: $(INSTALLED)
	$(RUN) python -m benchmarks $(ARGS)

chaos: $(INSTALLED)
	$(RUN) python -m tests.chaos $(ARGS)

matrix: $(INSTALLED)
	scripts/matrix $(VENV) $(ARGS)

$(INSTALLED): pyproject.toml
	scripts/make-venv $(VENV)
	@touch $@
