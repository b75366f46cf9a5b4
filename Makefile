PYTHON ?= python3
VENV ?= .venv
# On Linux, PyPI's torch is a CUDA build of several GB. Name an index of CPU builds to take torch from there.
TORCH_INDEX ?=
# Passed to `banditd serve`, to pytest, to the simulator or to the benchmark.
ARGS ?=

BIN := $(VENV)/bin
TORCH := $(shell grep -o 'torch==[0-9.]*' pyproject.toml)

.PHONY: run test quick simulate bench lint

run: $(VENV)/.installed
	$(BIN)/banditd serve $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

quick: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --ignore tests/system --ignore tests/releases -m 'not slow' $(ARGS)

simulate: $(VENV)/.installed-dev
	PYTHONPATH=app:tests OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m simulator $(ARGS)

bench: $(VENV)/.installed-dev
	$(BIN)/python -m loadtest.load.bench $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("banditd needs Python 3.11 to 3.14. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# Only torch comes from TORCH_INDEX. An older pip, such as Debian 12's, rejects that index's copies of torch's
# dependencies over the spelling of their names, so the second command takes them from the usual index.
$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(if $(TORCH_INDEX),$(BIN)/pip install --no-deps --index-url '$(TORCH_INDEX)' '$(TORCH)')
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --editable '.[dev]'
	touch $@
