# Each target makes the environment that it needs. To use one that exists: make test VENV=path
PYTHON ?= python3
# PyTriton needs numpy 1, which has no build for a later Python.
TRITON_PYTHON ?= python3.12
VENV ?= .venv
DEMO_VENV ?= .venv-demo
GPU_VENV ?= .venv-gpu
BIN = $(abspath $(VENV))/bin
INSTALL = -m pip install --quiet --disable-pip-version-check
PINNED = $(INSTALL) --constraint constraints.txt
PROTOC = PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto
stubs_into = $(PROTOC) --python_out=$(1) --mypy_out=quiet:$(1) $(wildcard proto/flawline/*/*.proto proto/flawline/*/*/*.proto) \
	&& $(PROTOC) --grpc_python_out=$(1) --mypy_grpc_out=quiet:$(1) flawline/v1/inspection.proto

.PHONY: demo test test-all test-gpu bench bench-wide bench-triton soak capture accuracy classifiers lint stubs demo-model demo-kinds constraints

demo: $(DEMO_VENV)/.installed
	$(DEMO_VENV)/bin/python -m flawline_demo build/demo

test: $(VENV)/.installed
	$(BIN)/pytest $(ARGS)

test-all: $(VENV)/.installed
	$(BIN)/pytest -m 'not gpu' $(ARGS)

test-gpu: $(GPU_VENV)/.installed
	$(GPU_VENV)/bin/pytest -m gpu tests/engine/backends/test_contract.py $(ARGS)

bench: $(VENV)/.installed
	$(BIN)/flawline bench --variants --lines-s 20 $(ARGS)

bench-wide: $(VENV)/.installed
	$(BIN)/python -m flawline_bench.commands

bench-triton: .venv-triton/.installed
	$(MAKE) bench ARGS='--triton ".venv-triton/bin/python benchmarks/peers/triton_server.py" $(ARGS)'

soak: $(VENV)/.installed
	$(BIN)/python -m flawline_bench.soak $(ARGS)

# Needs FLAWLINE_DATA.
capture: $(VENV)/.installed
	$(BIN)/python -m flawline_bench.capture

# Needs FLAWLINE_DATA. Delete a run's files from benchmarks/results and build/accuracy to make it again.
accuracy: $(VENV)/.installed $(if $(word 2,$(wildcard benchmarks/results/*.patchcore.*)),,.venv-patchcore/.installed)
	$(BIN)/python -m flawline_bench.accuracy --results benchmarks/results --work build/accuracy \
		--patchcore ".venv-patchcore/bin/python benchmarks/peers/patchcore.py" $(ARGS)

# Needs FLAWLINE_DATA. Delete a file from benchmarks/results/classifiers, or a run's line in it, to make that again.
classifiers: $(VENV)/.installed
	$(BIN)/python -m flawline_bench.classifiers --results benchmarks/results/classifiers $(ARGS)

# Needs buf.
lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	buf lint proto
	rm -rf build/stubs && mkdir -p build/stubs && $(call stubs_into,build/stubs)
	for folder in v1 oip; do diff -r -x __init__.py -x __pycache__ build/stubs/flawline/$$folder flawline/$$folder || exit 1; done

stubs: $(VENV)/.installed
	$(call stubs_into,.)

# No test or benchmark uses these seeds.
demo-model: $(VENV)/.installed
	rm -rf build/demo-scans
	$(BIN)/flawline synth build/demo-scans --good 160 --defective 0 --seed 1395333500
	$(BIN)/flawline train build/demo-scans --out flawline/models/demo.onnx --full-turn --px-per-mm 107 \
		--steps 4000 --false-rejects 0.0003
	$(MAKE) demo-kinds

demo-kinds: $(VENV)/.installed
	rm -rf build/demo-defects
	$(BIN)/flawline synth build/demo-defects --good 0 --defective 800 --seed 1395333501
	$(BIN)/flawline train-classifier build/demo-defects --out build/kinds.onnx --steps 2000
	$(BIN)/flawline attach demo build/kinds.onnx --out flawline/models/demo.onnx

constraints: $(VENV)/.installed
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(VENV)/.installed: EXTRAS = [dev]
$(GPU_VENV)/.installed: EXTRAS = [gpu,test]
$(VENV)/.installed $(DEMO_VENV)/.installed $(GPU_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PINNED) --editable '.$(EXTRAS)'
	touch $@

.venv-triton/.installed: PYTHON = $(TRITON_PYTHON)
.venv-triton/.installed .venv-patchcore/.installed: .venv-%/.installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) --requirement $<
	touch $@
