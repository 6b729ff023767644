#!/bin/sh
# Usage: generate_stubs.sh PYTHON OUTPUT_DIR
# PYTHON needs the generator that the Makefile pins.
set -eu
"$1" -m grpc_tools.protoc -I protos --python_out="$2" --pyi_out="$2" protos/teletensor_protocol/v1/*.proto
"$1" -m grpc_tools.protoc -I protos --grpc_python_out="$2" protos/teletensor_protocol/v1/service.proto
