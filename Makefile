PYTHON ?= python3
BIN := .venv/bin
# The packages are installed uncompiled, so without bytecode each start would compile Google's SDK again.
unexport PYTHONDONTWRITEBYTECODE
# Sandboxes and real pods wait about as much as they work, so four tests run at a time. Those that share one stay together.
SIDE_BY_SIDE := -n 4 --dist loadgroup --durations=20

.PHONY: demo test e2e long soak gpu lint docs screenshots benchmarks local-cluster

# The first two commands work anywhere. The third needs Linux, and installs the sandbox's tools at its first run.
demo: .venv/installed
	$(BIN)/gpuyard check -s gpu-dev
	$(BIN)/gpuyard show -s gpu-dev
	@printf '\nNext, that stack is created and destroyed in a sandbox on this machine. Nothing reaches Google.\n'
	$(BIN)/gpuyard rehearse -s gpu-dev

# Needs no root, and builds nothing.
test: .venv/developing
	$(BIN)/pytest -q -n 2 -m 'not e2e and not long and not soak and not gpu'

# Needs root, /dev/fuse, and Debian's apt, for the real-pod cluster and sshd.
e2e: .venv/developing
	$(BIN)/pytest -q -m 'e2e and not long' $(SIDE_BY_SIDE)

# Needs what e2e needs, and Hugging Face's hub.
long: .venv/developing
	$(BIN)/pytest -q -m long $(SIDE_BY_SIDE)

# SEEDS="20 21" draws other sequences. The steps of one that fails are printed.
soak: .venv/developing
	$(BIN)/pytest -q -m soak $(SIDE_BY_SIDE)

# Needs an NVIDIA GPU that nothing else uses, and PyTorch in .venv.
gpu: .venv/developing
	$(BIN)/pytest -q tests/gpu

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/developing
	$(BIN)/python -m tests.generated

screenshots: .venv/developing
	$(BIN)/python -m tests.screenshots

benchmarks: .venv/developing
	$(BIN)/python -m benchmarks.run

local-cluster: .venv/developing
	$(BIN)/python -m tests.realpods

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuyard needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	@echo 'Installing gpuyard into .venv, which takes about a minute.'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	@touch $@

.venv/developing: .venv/installed
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	@touch $@
