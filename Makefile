PYTHON ?= python3
# For a GPU, add its extra: make test EXTRAS=dev,nvrtc,cuda13
EXTRAS ?= dev,nvrtc
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)

.PHONY: install demo test test-slow lint format kernels sanitize

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

demo: install
	$(BIN)/python examples/local_cluster.py

test: install
	$(BIN)/pytest

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror distrf/engines/cuda/kernels/*
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i distrf/engines/cuda/kernels/*

kernels: install
	$(BIN)/python .ci/compile_kernels.py

# Needs a GPU. CuPy's own kernels are left out of racecheck, which warns of its scan.
sanitize: install
	compute-sanitizer --error-exitcode 1 --tool memcheck $(BIN)/python -m tests.every_kernel
	compute-sanitizer --error-exitcode 1 --tool racecheck --kernel-name-exclude kns=cupy_ \
		$(BIN)/python -m tests.every_kernel
