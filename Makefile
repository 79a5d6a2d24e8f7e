# Each target makes what it needs: an environment in .venv, and heurcache built into it.
PYTHON ?= python3
VENV ?= .venv
# Further packages for the tests, such as PEERS=torch. Tests that need an absent one are skipped.
PEERS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
SOURCES := CMakeLists.txt pyproject.toml $(shell find src python -type f \
	-not -name '*.pyc' -not -name '*.so')

.PHONY: demo test lint test-cuda test-native test-avx512 test-sanitized test-free-threaded \
	stress bench gpu-bundle wheel test-wheel clean

demo: $(VENV)/built
	$(BIN)/heurcache demo

test: $(VENV)/built $(VENV)/group-test
	$(if $(PEERS),$(PIP) install --quiet $(PEERS))
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/built $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	find src tests examples -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' | \
		xargs $(BIN)/clang-format --dry-run --Werror

test-cuda: $(VENV)/built $(VENV)/group-test
	tests/cuda/run.sh $(abspath $(BIN))/python

test-native: $(VENV)/group-build
	PATH="$(abspath $(BIN)):$$PATH" tests/native/run.sh neon wide asan tsan

# ARGS=--force builds and tests the emulation even on a processor with AVX-512.
test-avx512: $(VENV)/built $(VENV)/group-test
	tests/builds/avx512.sh $(abspath $(BIN))/python $(ARGS)

test-sanitized: $(VENV)/built $(VENV)/group-test
	tests/builds/sanitized.sh $(abspath $(BIN))/python

# FREE_THREADED names a free-threaded interpreter.
FREE_THREADED ?= python3.14t
test-free-threaded:
	tests/builds/free_threaded.sh $(FREE_THREADED)

# STRESS=--short runs a tenth of it or less.
stress: $(VENV)/built $(VENV)/group-test
	PYTHONPATH=tests $(BIN)/python -m stress $(STRESS)

bench: $(VENV)/built $(VENV)/group-bench
	@# Its dependencies would bring a telemetry package.
	$(PIP) install --quiet --no-deps openvino
	$(BIN)/python benchmarks/run.py $(ARGS)

# PYTHON must have the version of the machine with the GPU.
gpu-bundle:
	benchmarks/gpu_bundle.sh $(PYTHON)

# The oldest and the newest Python.
WHEELS ?= 3.11 3.15
wheel:
	tools/wheels.sh $(WHEELS)

test-wheel: wheel
	tests/builds/installed.sh $(PYTHON) $(WHEELS)

clean:
	rm -rf $(VENV) build dist .cache

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet 'pip>=25.1'
	touch $@

.PRECIOUS: $(VENV)/group-%
$(VENV)/group-%: pyproject.toml $(VENV)/created
	$(PIP) install --quiet --group $*
	touch $@

$(VENV)/built: $(VENV)/group-build $(SOURCES)
	@echo "Building heurcache; the first build takes a few minutes"
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) install --quiet --no-build-isolation \
		--config-settings=build-dir=build/package .
	touch $@
