# Each target sets up what it needs in .venv. PYTHON=python3.12 picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
INSTALL = $(VENV)/bin/uv pip install --quiet --no-python-downloads --compile-bytecode --python $(VENV)/bin/python \
	$(addprefix --find-links=,$(PIP_FIND_LINKS))

.PHONY: quickstart test test-slow lint docs setup

quickstart: $(VENV)/.installed
	$(VENV)/bin/pacbayes train --config=quickstart --workdir=runs/quickstart

test: setup
	$(VENV)/bin/pytest -n 2 -m "not slow"

test-slow: $(VENV)/.installed-slow
	$(VENV)/bin/pytest -n 2 -m slow

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

docs: setup
	NO_MKDOCS_2_WARNING=1 $(VENV)/bin/mkdocs build --strict

setup: $(VENV)/.installed-dev

# uv leaves out a TensorFlow that nothing here needs.
$(VENV)/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

$(VENV)/.installed: setup.cfg pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.installed

# PyTorch is large, so only the slow tests need it.
$(VENV)/.installed-slow: $(VENV)/.installed-dev
	$(INSTALL) --editable '.[dev,encoders,dev-encoders]'
	touch $@
