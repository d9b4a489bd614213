PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CuPy extra that matches the NVIDIA driver, or else ROCm, if there is a GPU.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
ROCM := $(and $(wildcard /dev/kfd),$(shell command -v hipcc || ls -d /opt/rocm 2>/dev/null))
GPU_EXTRA := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cuda12,cuda13),$(if $(ROCM),rocm))
comma := ,
extras = $(if $(strip $1$(GPU_EXTRA)),[$1$(if $(and $1,$(GPU_EXTRA)),$(comma))$(GPU_EXTRA)])

.PHONY: quick test lint

quick: $(VENV)/has-linkgauge
	$(BIN)/linkgauge run quick

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(PYTEST_ARGS)

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-linkgauge: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".$(call extras,)"
	touch $@

# The tests bring their own MPI, so that they do not depend on the machine's.
# AMD SMI's bindings get folders of their own: without ROCm, Ray fails to load if it finds one.
$(VENV)/has-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".$(call extras,test$(comma)lint)" mpich
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/amdsmi-6 "amdsmi==6.4.*"
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/amdsmi-7 "amdsmi==7.0.*"
	touch $@
