PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
GPU_WHEELS ?= build/gpu-wheels

.PHONY: demo test test-cpu test-emulated lint bench gpu-wheels gpu-check

demo: $(VENV)/has-examples
	$(BIN)/python examples/digits.py

test: test-cpu test-emulated

test-cpu: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto $(ARGS)

# Status 77 means that a tool is missing, and `run` has said which. That is a skip, except in CI.
test-emulated: $(VENV)/has-test
	tests/emulator/run $(BIN)/python -m pytest -q -n auto --device gpu $(ARGS) || \
		{ [ $$? = 77 ] && [ -z "$$CI" ] && echo "Skipped the GPU tests."; }

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# These two use PYTHON itself, with no virtual environment: a GPU host has its own PyTorch. See docs/gpu.md.
gpu-wheels:
	tests/emulator/build_wheels $(PYTHON) $(GPU_WHEELS)
	$(PYTHON) -m pip download --quiet --only-binary :all: --no-deps --dest $(GPU_WHEELS) \
		graphviz ml_dtypes mlxtend pygraphviz safetensors tqdm array-api-strict tensorboardX
	$(PYTHON) -m pip download --quiet --only-binary :all: --dest $(GPU_WHEELS)/tools \
		einops hypothesis mpmath protobuf pytest pytest-xdist threadpoolctl

gpu-check:
	$(PYTHON) -m tests.gpu.check --wheels $(GPU_WHEELS) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each extra of setup.cfg is installed when it is first needed.
$(VENV)/has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
