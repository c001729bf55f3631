PYTHON ?= python3
BIN = .venv/bin
# These read the exports in tests. Their pins conflict with ours, so the `trainers` extra lists
# what they need instead.
TRAINERS = ai2-olmo-core==3.0.0 cached-path==1.8.10 torchtitan==0.5.0

.PHONY: demo test test-cuda test-thorough lint

demo: .venv/installed
	$(BIN)/scaling demo --out demo

test: .venv/installed
	$(BIN)/pytest -n 3 --dist loadfile -m "not thorough"

test-cuda: .venv-cuda/installed
	tests/null_gpu/run .venv-cuda pytest -n 2 -m "not thorough" tests/cuda

test-thorough: .venv/installed .venv-cuda/installed
	$(BIN)/pytest -n 2 -m thorough
	tests/null_gpu/run .venv-cuda pytest -n 2 -m thorough tests/cuda

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The oldest torch that the package allows, with the newest of everything else.
.venv/installed: pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[dev,trainers]"
	$(BIN)/pip install --quiet --no-deps $(TRAINERS)
	touch $@

# The newest torch, built for CUDA, with the oldest of everything else.
.venv-cuda/installed: pyproject.toml
	$(PYTHON) -m venv .venv-cuda
	sed -nE '/"torch/d; s/.*"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' $< > .venv-cuda/oldest.txt
	.venv-cuda/bin/pip install --quiet --constraint .venv-cuda/oldest.txt \
		torch==2.14.1 --editable ".[train]" hypothesis pytest pytest-xdist
	touch $@
