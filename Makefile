PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed-$(EXTRAS)

.PHONY: train install test test-slow lint format tensorboard benchmark figures

train: install  # make train ARGS="seed=1"
	$(BIN)/losslab train $(ARGS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@

test: install  # a process for each core, with one thread each
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8

test-slow: install
	$(BIN)/python -m pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

tensorboard: install
	$(BIN)/tensorboard --logdir logs

figures: install
	$(BIN)/python scripts/figures.py $(ARGS)

benchmark: install .venv-keras/.installed
	$(BIN)/python scripts/benchmark.py --keras-python .venv-keras/bin/python $(ARGS)

.venv-keras/.installed:
	$(PYTHON) -m venv .venv-keras
	.venv-keras/bin/python -m pip install keras tensorflow
	touch $@
