PYTHON ?= python3
# For a GPU, take its extra: make test EXTRAS=dev,cuda13
EXTRAS ?= dev,nvrtc
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)
# The tests' S3 server has an environment of its own: pip cannot reconcile its boto3 with s3fs.
S3_SERVER := .venv/s3-server/bin/moto_server
# An environment with the lowest versions that pyproject.toml allows, and the tests to run there.
# `make test-lowest LOWEST_TESTS=tests` runs them all.
LOWEST := .venv/lowest
LOWEST_TESTS ?= tests/table/test_inputs.py tests/files/test_folders.py tests/cli/test_predict.py \
	tests/cli/test_export.py tests/cli/test_tune.py tests/forest/test_exports_sklearn.py \
	tests/releases/test_stored.py \
	tests/engines/test_cache.py::test_a_process_that_is_warm_compiles_and_loads_nothing_more
# A file or two from each layer.
FAST_TESTS := tests/table/test_inputs.py tests/forest/test_model_file.py \
	tests/engines/test_handle.py tests/training/test_checkpoint.py \
	tests/cluster/test_lazy_predictions.py tests/estimators/test_criteria.py \
	tests/estimators/test_out_of_bag.py tests/files/test_folders.py tests/tuning/test_search.py \
	tests/service/test_jobs.py tests/workflows/test_specs.py tests/cli/test_evaluate.py \
	tests/test_compat.py tests/releases
# Each process of tests has a cluster of its own. With JOBS=0 they run in pytest's own process.
JOBS ?= 2
PARALLEL := --numprocesses $(JOBS) --dist worksteal

.PHONY: install demo test test-fast test-lowest test-slow test-soak test-compose check-extras lint \
	format kernels sanitize

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

$(S3_SERVER):
	$(PYTHON) -m venv .venv/s3-server
	.venv/s3-server/bin/pip install --quiet "moto[s3]" flask flask-cors

# The tests' own tools come last, at their latest versions that leave the others as they are.
$(LOWEST)/installed: pyproject.toml | $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--editable ".[dashboard,export,plot,s3,tune]"
	$(BIN)/uv pip freeze --quiet --python $(LOWEST) --exclude-editable >$(LOWEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/versions.txt \
		hypothesis onnxruntime polars pytest pytest-timeout pytest-xdist shap
	touch $@

demo: install
	$(BIN)/python examples/local_cluster.py

test: install $(S3_SERVER)
	$(BIN)/pytest $(PARALLEL)

test-fast: install
	$(BIN)/pytest $(PARALLEL) $(FAST_TESTS)

test-lowest: $(LOWEST)/installed $(S3_SERVER)
	PATH="$(abspath $(dir $(S3_SERVER))):$$PATH" $(LOWEST)/bin/pytest $(PARALLEL) $(LOWEST_TESTS)

test-slow: install $(S3_SERVER)
	$(BIN)/pytest -m slow

# DISTRF_SOAK_FITS and DISTRF_SOAK_SEED change the number of fits and the faults.
test-soak: install
	$(BIN)/pytest -m soak -s tests/cluster/test_soak.py

test-compose: install
	$(BIN)/pytest -m compose tests/test_compose.py

check-extras: install
	UV=$(BIN)/uv PYTHON=$(BIN)/python .ci/check_gpu_extras.sh cuda12 cuda13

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
