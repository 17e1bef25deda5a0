PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder
INSTALLED := .venv/.installed
WITH_TOOLS := .venv/.with-tools

.PHONY: demo test test-all lint docs bench bench-gpu install

demo: $(INSTALLED)
	$(BIN)/python train.py model=cnn_bder

test: $(WITH_TOOLS)
	$(PYTEST) -m "not slow"

test-all: $(WITH_TOOLS)
	$(PYTEST)

lint: $(WITH_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(WITH_TOOLS)
	$(BIN)/python docs/generate_reference.py
	$(BIN)/mkdocs build --strict

bench: $(WITH_TOOLS)
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: $(WITH_TOOLS)
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'There is no CUDA device.')"
	$(BIN)/python -m pytest -k cuda
	THERMOCNN_FUSED_KERNELS=1 $(BIN)/python -m benchmarks gpu

install: $(WITH_TOOLS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e .
	touch $@

$(WITH_TOOLS): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ $(INSTALLED)
