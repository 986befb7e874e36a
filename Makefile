PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test soak lint docs lock

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check --no-deps -r requirements.lock
	$(BIN)/python -m pip install --disable-pip-version-check --quiet --no-deps -e .
	touch $@

demo: install
	$(BIN)/clickloop demo

test: install
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

soak: install
	$(BIN)/pytest -s --timeout 0 tests/soak_join.py tests/soak_loop.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/configuration.py

# Needs uv. Versions in the lock stay as they are unless pyproject.toml rules them out.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate pyproject.toml -o requirements.lock
