PYTHON ?= python3
BIN := .venv/bin
PORT ?= 8000

# The tests start hundreds of processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-releases lint requirements

run: .venv/.runtime
	@ALLCLOSE_HOME="$${ALLCLOSE_HOME:-$(CURDIR)/.allclose}" exec $(BIN)/allclose serve --demo --port $(PORT)

test: .venv/.development
	$(BIN)/pytest -n 3 -q

test-slow: .venv/.development
	$(BIN)/pytest -n 2 -q -m slow

test-releases: .venv/.development
	$(BIN)/pytest -q -m releases

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

requirements: $(BIN)/uv
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make requirements" pyproject.toml -o requirements.txt
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make requirements" --group dev -c requirements.txt -o requirements-dev.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit("Allclose needs Python 3.11 or newer: try make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "$$(grep '^uv==' requirements.txt)"

.venv/.runtime: requirements.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	@touch $@

.venv/.development: requirements-dev.txt .venv/.runtime
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements-dev.txt
	@touch $@
