PYTHON ?= python3
VENV ?= .venv
# On Linux the usual torch is a CUDA build of several GB, so it comes from an index of CPU builds. Empty turns that off.
DEFAULT_TORCH_INDEX := $(if $(filter Linux,$(shell uname -s)),$(shell sed -n 's/^ARG TORCH_INDEX=//p' Dockerfile))
export TORCH_INDEX ?= $(DEFAULT_TORCH_INDEX)
# Passed to `banditd serve`, to pytest, to the simulator or to the benchmark.
ARGS ?=

BIN := $(VENV)/bin
TORCH := $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
LOCK := deploy/requirements.lock

.PHONY: run test quick simulate bench lint lock reference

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

reference: $(VENV)/.installed-dev
	$(BIN)/python -m docs.reference.generator

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Renews the image's pins from a new environment. Run it where the image runs: on Linux, with Python 3.11.
lock:
	@$(PYTHON) -c 'import sys; (sys.platform, sys.version_info[:2]) == ("linux", (3, 11)) or sys.exit("The image has Python 3.11 on Linux. Run this there: make lock PYTHON=python3.11")'
	@set -e; new=$$(mktemp -d); trap 'rm -rf "$$new"' EXIT; \
	$(MAKE) VENV="$$new" "$$new/.installed"; \
	echo '# What the image installs beside torch. `make lock` renews it.' > "$$new/lock"; \
	"$$new/bin/pip" freeze --all --exclude-editable --exclude pip --exclude torch >> "$$new/lock"; \
	if grep -qi '^nvidia' "$$new/lock"; then echo 'The lock needs the CPU build of torch. Check TORCH_INDEX.'; exit 1; fi; \
	cp "$$new/lock" $(LOCK)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("banditd needs Python 3.11 to 3.14. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# Only torch comes from TORCH_INDEX. An older pip, such as Debian 12's, rejects that index's copies of torch's
# dependencies over the spelling of their names, so the second command takes them from the usual index.
# Only the first look at the index is impatient: a slow download must not end in a far larger one.
$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@[ -z "$$TORCH_INDEX" ] || { \
	    $(BIN)/pip index versions torch --index-url "$$TORCH_INDEX" --retries 0 --timeout 5 \
	        --disable-pip-version-check >/dev/null 2>&1 \
	    && $(BIN)/pip install --no-deps --index-url "$$TORCH_INDEX" '$(TORCH)'; \
	} || echo 'TORCH_INDEX did not give the CPU build of torch. Taking the usual one, which on Linux is several GB.'
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --editable '.[dev]'
	touch $@
