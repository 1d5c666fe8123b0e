PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# The tests start Python many times, and would compile the project for each.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint benchmarks fuzz system-packages

demo: $(VENV)/.dev
	$(BIN)/python -m samples.demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --dist worksteal

# Adds the tests that need a compiler, the network, root or system packages, or are slow.
test-all: test $(VENV)/.pretrained system-packages
	bash .ci/device-tools $(VENV)/devices $(BIN)/python
	bash .ci/phone-tools $(VENV)/devices
	bash .ci/actionlint $(VENV)/devices
	bash .ci/android-tools $(VENV)/devices
	$(BIN)/python -m pytest -n auto --dist loadfile --no-loadscope-reorder \
	    -m 'compiler or network or root or tools or slow'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/.pretrained system-packages
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.real_inputs
	$(BIN)/python -m benchmarks.executorch
	$(BIN)/python -m benchmarks.self_test
	$(BIN)/python -m benchmarks.size
	$(BIN)/python -m benchmarks.weights
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.waiting
	$(BIN)/python -m benchmarks.runner
	$(BIN)/python -m benchmarks.gating
	$(BIN)/python -m benchmarks.data
	$(BIN)/python -m benchmarks.decoding
	$(BIN)/python -m benchmarks.streaming
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.diagnose build/diagnose
	$(BIN)/python -m benchmarks.diagnose.speed build/diagnose/resnet18-int8-samples.pte build/diagnose/resnet18-float32.pte
	$(BIN)/python -m benchmarks.export

# Ten minutes for each parser. Faults are left in build/fuzz.
fuzz: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet atheris
	for parser in manifest recipe expected step app zip pickle flatbuffer pte spec gate table input \
	    preprocessor tokenizer result reply coded program script data session; do \
	  $(BIN)/python -m tests.fuzz $$parser build/fuzz -max_total_time=600 -max_len=30000 || exit 1; done
	! ls build/fuzz/fault-* 2>/dev/null

system-packages:
	@bash .ci/system-packages

$(VENV)/.dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) '.[dev]'
	touch $@

$(VENV)/.pretrained: $(VENV)/.dev
	$(INSTALL) '.[pretrained]'
	touch $@
