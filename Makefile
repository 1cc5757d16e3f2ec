# `make demo` and `make test` set up all that they need. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV ?= .venv
PYTEST_FLAGS ?= --numprocesses=2 --dist=loadfile --no-loadscope-reorder

BIN := $(abspath $(VENV))/bin
LOCK := constraints.txt
INSTALL := "$(BIN)/uv" pip install --python "$(BIN)/python" --constraints $(LOCK) --build-constraints $(LOCK)
PIP_INSTALL := "$(BIN)/python" -m pip install --disable-pip-version-check --no-compile --constraint $(LOCK)
# Not in the lock, where it would bring CUDA packages: its build is left to the machine's pip settings.
TORCH := torch==2.13.0
LAYOUT := build/layout
# uv installs no bytecode, and without any, each process would compile JAX and TensorFlow again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint install lock

demo: install
	"$(BIN)/lamda" demo

test: lint
	"$(BIN)/pytest" $(PYTEST_FLAGS)

# mypy and import-linter read a copy laid out as installed, where tasks/ is lamda_jax.tasks.
lint: $(VENV)/.test-tools
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	rm -rf $(LAYOUT) && mkdir -p $(LAYOUT)
	cp -Rp lamda_jax scripts pyproject.toml $(LAYOUT) && cp -Rp tasks gin_configs $(LAYOUT)/lamda_jax
	cd $(LAYOUT) && "$(BIN)/mypy" --cache-dir ../mypy -p lamda_jax -p scripts
	cd $(LAYOUT) && "$(BIN)/lint-imports" --no-cache

install: $(VENV)/.installed

# Keeps the pins that setup.py allows; LOCK_FLAGS=--upgrade renews them all. NetworkX and SymPy are PyTorch's.
lock: $(VENV)/.uv
	printf '%s\n' torch > $(VENV)/unlocked.txt
	printf '%s\n' networkx sympy | "$(BIN)/uv" pip compile setup.py - --python "$(BIN)/python" --quiet \
		--extra beam --extra dev --extra eval --extra serve --extra torch --excludes $(VENV)/unlocked.txt \
		--universal --python-version 3.11 --no-annotate --custom-compile-command 'make lock' --output-file $(LOCK) $(LOCK_FLAGS)

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null || { \
		echo "lamda-jax needs Python 3.11 or 3.12, and $(PYTHON) is $$($(PYTHON) --version 2>/dev/null || echo missing)." \
			"Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 2; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.uv: | $(VENV)/pyvenv.cfg
	$(PIP_INSTALL) --quiet uv
	touch $@

$(VENV)/.installed: setup.py $(LOCK) | $(VENV)/.uv
	$(INSTALL) --editable '.[serve]'
	touch $@

$(VENV)/.test-tools: $(VENV)/.installed Makefile
	$(PIP_INSTALL) --quiet $(TORCH)
	$(INSTALL) --editable '.[beam,dev,eval,serve,torch]'
	touch $@
