# The targets run in .venv, which uv fills from uv.lock. Scratch output goes to out/: a folder named
# build would collide with the file BUILD on a disk that ignores case.

PYTHON ?= python3
SEED ?= 0
DEPTH ?= 10
NAME = compare

UV = .venv/bin/uv
RUN = $(UV) run --frozen
PYTEST = python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
TOOLS = $(abspath .venv-tools)
WITH_TOOLS = NVCC="$(TOOLS)/bin/nvcc" BAZEL="env 'JAVA_HOME=$(TOOLS)/lib/jvm' '$(TOOLS)/bin/bazel'"

export TF_CPP_MIN_LOG_LEVEL ?= 2
# Without cached bytecode, every process would compile TensorFlow anew.
unexport PYTHONDONTWRITEBYTECODE VIRTUAL_ENV

.NOTPARALLEL:
.PHONY: help native demo test test-deep test-cuda test-wheels lint docs snapshot learn bench wheels
.PHONY: lock clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Set PYTHON to 3.10 or later.")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet "uv~=0.13.15"

# Bazel, and an nvcc for TensorFlow's CUDA 12, are not on PyPI.
.venv-tools/bin/nvcc:
	micromamba create --quiet --yes -p "$(TOOLS)" -c conda-forge \
	  bazel=7.7.1 cuda-nvcc-impl=12.9 cuda-cudart-static=12.9 cuda-cuobjdump=12.9

native: ## Build the CPU library in place; needs only a C++ compiler
	$(PYTHON) tools/native.py

demo: $(UV) native ## Train C51 on CartPole; SEED=0
	$(RUN) --no-dev --extra agents rlops train --agent c51 --env CartPole-v1 --seed $(SEED) \
	  --out out/demo-$(SEED) --overwrite

test: $(UV) native ## Run the quick tests; ARGS= goes to pytest
	$(RUN) $(PYTEST) $(ARGS)

test-deep: $(UV) native .venv-tools/bin/nvcc ## Run the deep and slow tests too; needs Linux, micromamba and hours
	$(WITH_TOOLS) RLOPS_TEST_DEPTH=$(DEPTH) $(RUN) $(PYTEST) -m "not release" $(ARGS)

test-cuda: ## On a GPU: compare CUDA with CPU, sanitize and time; needs nvcc but no TensorFlow
	$(PYTHON) -m tools.nvcc --gpu-test
	out/gpu_test compare
	out/gpu_test huge
	for tool in memcheck racecheck initcheck synccheck; do \
	  compute-sanitizer --tool $$tool --error-exitcode 1 out/gpu_test quick || exit; \
	done
	out/gpu_test time

test-wheels: $(UV) .venv-tools/bin/nvcc ## Build dist/, and install and test each file
	$(WITH_TOOLS) $(RUN) --group wheels python -m pytest tests/packaging -m release $(ARGS)

lint: $(UV) ## Check style, types and the order of imports
	$(UV) lock --check
	$(RUN) ruff format --check .
	$(RUN) ruff check .
	$(RUN) mypy
	$(RUN) lint-imports --cache-dir out/import-linter
	$(RUN) clang-format --dry-run --Werror $$(git ls-files '*.cc' '*.h' '*.cu' '*.cuh')
	$(RUN) shellcheck .ci/run *.sh

docs: $(UV) ## Build the manual into out/site; any warning fails
	RLOPS_BACKEND=graph NO_MKDOCS_2_WARNING=1 $(RUN) python -m mkdocs build

snapshot: $(UV) native ## Add new public names to the snapshot that keeps them from changing
	$(RUN) python -m tests.compatibility.snapshot

learn: $(UV) native ## Train every agent on three seeds, and check what it learned
	$(RUN) python examples/dqn.py
	$(RUN) python -m benchmarks.learn
	$(RUN) python -m benchmarks.learn --other-units
	$(RUN) python -m benchmarks.learn --in-graph
	$(RUN) python -m benchmarks.learn --actors 4
	$(RUN) python -m benchmarks.regulator
	$(RUN) python -m benchmarks.offline

bench: $(UV) native ## Run a module of benchmarks/; NAME=compare, and ARGS= goes to it
	$(RUN) --group bench python -m benchmarks.$(NAME) $(ARGS)

wheels: $(UV) .venv-tools/bin/nvcc ## Build the sdist and the wheels into dist/; WHEELS= picks some
	$(WITH_TOOLS) $(RUN) --group wheels python -m tools.wheels $(WHEELS)

lock: $(UV) ## Update uv.lock after a change of requirements; ARGS=--upgrade moves every pin
	$(UV) lock $(ARGS)

clean: ## Remove what was built, but not the environments
	rm -rf out dist rlops/_core/librlops_* rlops/_core/native_*.txt
