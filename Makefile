VERSION := $(file < .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: install demo test soak lint docs lock

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo "Python $(VERSION) is needed: install it, or give its path as PYTHON=..."; exit 1; }
	$(PYTHON) -m venv --clear .venv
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
	uv pip compile --quiet --universal --python-version $(VERSION) --extra dev --no-header --no-annotate pyproject.toml -o requirements.lock
