VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(VERSION) || echo python3)
VENV ?= .venv
MARKERS ?=
BIN := $(VENV)/bin
CORE := $(VENV)/.core
READY := $(VENV)/.ready
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python
LOCK := $(BIN)/uv pip compile -q pyproject.toml --extra all --group dev --universal --python-version $(VERSION) --no-header --no-annotate

.PHONY: setup servers demo test quick faults lint docs bench lock

demo: $(CORE)  ## The whole job, on generated payments, in ./hushlake-demo
	$(BIN)/hushlake demo

test: $(READY)  ## Every test. Servers are installed and started as needed.
	$(BIN)/pytest -q -n 3 --dist loadgroup --durations 15 -m "$(MARKERS)"

quick: $(READY)  ## The tests that need no server and little time
	$(BIN)/pytest -q -n 2 -m "not slow and not server"

faults: $(READY)  ## Kill, collide and starve every job hundreds of times, and check what is left
	$(BIN)/python -m tests.faults

setup: $(READY)  ## Only the environment

servers: $(READY)  ## Download now what the tests would on first use
	$(BIN)/python -m tests.servers

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(READY)  ## The command reference
	$(BIN)/python docs/commands.py > docs/commands.md

bench: $(READY)  ## Every figure in docs/benchmarks.md, beside its peer
	$(BIN)/python -m benchmarks

lock: $(READY)  ## Pin the versions again, after a change to pyproject.toml
	$(LOCK) -o requirements.lock

# The package and its required dependencies only: no extras and no development tools.
$(CORE): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c requirements.lock uv
	$(INSTALL) -c requirements.lock -e .
	touch $@

$(READY): $(CORE)
	$(INSTALL) --compile-bytecode -r requirements.lock -e .
	$(BIN)/python -m compileall -q src
	touch $@
