PYTHON ?= python3
VENV ?= .venv
# The stubs come from this release because its output runs on protobuf 5 to 7. It needs
# Python 3.10 or 3.11.
GENERATOR := grpcio-tools==1.49.1
STUBS_VENV ?= .venv-stubs
# Numba bounds the versions of NumPy and llvmlite, so it is kept apart.
NUMBA_VENV ?= .venv-numba
STUBS_OUT ?= protos
# Many tests spend their time waiting for a server, so there are more workers than two cores.
IN_PARALLEL ?= -n 4 --dist loadfile
LOAD_TESTS := tests/sharing/test_crowds.py tests/sharing/test_malformed.py \
	tests/sharing/test_workers.py
BACKEND_TESTS ?= tests/backends/test_departures.py tests/backends/test_compiled.py \
	tests/serving/test_two_servers.py \
	$(patsubst %,tests/arrays/test_%.py,samples views programs nn declaring) \
	$(patsubst %,tests/gradients/test_gradient_%.py,rules linalg) \
	$(patsubst %,tests/functions/test_%.py,control_flow variables) \
	$(patsubst %,tests/faults/test_%.py,errstate handlers) \
	$(patsubst %,tests/notebook/test_%.py,displays previews) \
	tests/packs/test_embeddings.py \
	$(patsubst %,tests/scipy_pack/test_special.py::test_%,a_ufuncs_keywords large_arrays_of_any_layout)
NEWEST_TESTS ?= tests/arrays tests/drop_in tests/functions tests/engine/test_machine_code.py \
	$(patsubst %,tests/faults/test_%.py,clauses errstate failures handlers)
LONG_TESTS ?= $(filter-out $(LOAD_TESTS) tests/backends/%, \
	$(shell grep -rl --include 'test_*.py' EXHAUSTIVE tests))

.PHONY: demo test test-backends test-large test-long test-load test-newest lint bench \
	bench-details conformance coverage-table api-reference notebooks stubs clean

demo: $(VENV)/installed-demo
	$(VENV)/bin/python examples/train_digits.py

test: $(VENV)/installed-test $(VENV)/installed-test-libraries
	$(VENV)/bin/python -m pytest -q $(IN_PARALLEL) --ignore tests/backends -m "not large" \
		$(PYTEST_ARGS)

test-large: $(VENV)/installed-test $(VENV)/installed-test-libraries
	$(VENV)/bin/python -m pytest -q $(IN_PARALLEL) --ignore tests/backends -m large

test-backends: test-on-torch test-on-jax test-on-cluster

test-on-cluster: $(VENV)/installed-test-backends $(VENV)/installed-test-libraries
	$(VENV)/bin/python -m pytest -q -n 2 --dist loadfile tests/backends/test_cluster*.py

test-on-%: $(VENV)/installed-test-backends $(VENV)/installed-test-libraries
	TELETENSOR_TEST_BACKEND=$* $(VENV)/bin/python -m pytest -q -n 2 --timeout 600 \
		$(BACKEND_TESTS) $(PYTEST_ARGS)

# NEWEST is a Python that has the extras test and jax. These are the tests that rest on
# Python's bytecode, or on what the libraries do.
test-newest:
	$(NEWEST) -m pytest -q $(IN_PARALLEL) -k "not two_gibibytes" $(NEWEST_TESTS)
	$(NEWEST) -m pytest -q $(IN_PARALLEL) -m "not large" tests/packs tests/scipy_pack
	TELETENSOR_TEST_BACKEND=jax $(NEWEST) -m pytest -q -n 2 \
		tests/backends/test_departures.py tests/backends/test_compiled.py

test-long: $(VENV)/installed-test
	TELETENSOR_TEST_EXHAUSTIVE=1 $(VENV)/bin/python -m pytest -q $(IN_PARALLEL) $(LONG_TESTS)

test-load: $(VENV)/installed-test
	TELETENSOR_TEST_EXHAUSTIVE=1 $(VENV)/bin/python -m pytest -q $(LOAD_TESTS)
	$(VENV)/bin/python benchmarks/sharing.py
	$(VENV)/bin/python benchmarks/stopping.py

lint: $(VENV)/installed-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

# SUITE is a checkout of spcl/npbench. Without one, our own workloads are timed.
ifdef SUITE
bench: $(VENV)/installed-bench $(NUMBA_VENV)/installed
	$(VENV)/bin/python benchmarks/npbench.py "$(SUITE)" --numba $(NUMBA_VENV)/bin/python $(BENCH_ARGS)
else
bench: $(VENV)/installed-bench
	$(VENV)/bin/python benchmarks/speed.py $(BENCH_ARGS)
endif

bench-details: $(VENV)/installed-test-libraries
	$(VENV)/bin/python benchmarks/lines.py --lengths 1000000
	$(VENV)/bin/python benchmarks/memory.py
	$(VENV)/bin/python benchmarks/functions.py
	$(VENV)/bin/python benchmarks/files.py
	$(VENV)/bin/python benchmarks/climate.py
	$(VENV)/bin/python benchmarks/images.py
	$(VENV)/bin/python benchmarks/single_cell.py
	$(VENV)/bin/python benchmarks/encoder.py
	$(VENV)/bin/python benchmarks/calling.py

# SUITE is a checkout of data-apis/array-api-tests, with its array-api submodule.
conformance: $(VENV)/installed-conformance
	$(if $(SUITE),,$(error give the suite's path: make conformance SUITE=PATH))
	cd "$(SUITE)" && ARRAY_API_TESTS_MODULE=teletensor ARRAY_API_TESTS_VERSION=2025.12 \
		"$(abspath $(VENV))/bin/python" -m pytest -q array_api_tests --max-examples 20 \
		--disable-deadline --hypothesis-seed 0 --disable-warnings \
		--xfails-file "$(CURDIR)/tests/array_api_xfails.txt"

coverage-table: $(VENV)/installed-test
	$(VENV)/bin/python scripts/coverage_table.py > docs/coverage.md

api-reference: $(VENV)/installed-test
	$(VENV)/bin/python scripts/api_reference.py

notebooks: $(VENV)/installed-render
	$(VENV)/bin/python scripts/render_notebooks.py $(PICTURES)

stubs: $(STUBS_VENV)/installed
	$(STUBS_VENV)/bin/python -m grpc_tools.protoc -I protos --python_out=$(STUBS_OUT) \
		--pyi_out=$(STUBS_OUT) protos/teletensor_protocol/v1/*.proto
	$(STUBS_VENV)/bin/python -m grpc_tools.protoc -I protos --grpc_python_out=$(STUBS_OUT) \
		protos/teletensor_protocol/v1/service.proto

clean:
	rm -rf $(VENV) $(STUBS_VENV) $(NUMBA_VENV) .mypy_cache .pytest_cache .ruff_cache

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml $(VENV)/pyvenv.cfg
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@

$(NUMBA_VENV)/installed:
	$(PYTHON) -m venv $(NUMBA_VENV)
	$(NUMBA_VENV)/bin/python -m pip install --quiet numba scipy
	touch $@

$(STUBS_VENV)/installed:
	$(PYTHON) -m venv $(STUBS_VENV)
	$(STUBS_VENV)/bin/python -m pip install --quiet --only-binary :all: $(GENERATOR) 'setuptools<80'
	touch $@
