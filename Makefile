PYTHON ?= python3
VENV ?= .venv
# The stubs come from this release because its output runs on protobuf 5 to 7. It needs
# Python 3.10 or 3.11.
GENERATOR := grpcio-tools==1.49.1
STUBS_VENV ?= .venv-stubs
STUBS_OUT ?= protos

.PHONY: demo test lint bench stubs clean

demo: $(VENV)/installed-demo
	$(VENV)/bin/python examples/train_digits.py

test: $(VENV)/installed-test
	$(VENV)/bin/python -m pytest -q $(PYTEST_ARGS)

lint: $(VENV)/installed-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/python scripts/check_imports.py

bench: $(VENV)/installed-test
	$(VENV)/bin/python benchmarks/speed.py
	$(VENV)/bin/python benchmarks/memory.py

stubs: $(STUBS_VENV)/installed
	$(STUBS_VENV)/bin/python -m grpc_tools.protoc -I protos --python_out=$(STUBS_OUT) \
		--pyi_out=$(STUBS_OUT) protos/teletensor_protocol/v1/*.proto
	$(STUBS_VENV)/bin/python -m grpc_tools.protoc -I protos --grpc_python_out=$(STUBS_OUT) \
		protos/teletensor_protocol/v1/service.proto

clean:
	rm -rf $(VENV) $(STUBS_VENV) .mypy_cache .pytest_cache .ruff_cache

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml $(VENV)/pyvenv.cfg
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@

$(STUBS_VENV)/installed:
	$(PYTHON) -m venv $(STUBS_VENV)
	$(STUBS_VENV)/bin/python -m pip install --quiet --only-binary :all: $(GENERATOR) 'setuptools<80'
	touch $@
