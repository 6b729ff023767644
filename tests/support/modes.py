"""What the tests run against, and at what length."""

import os
import sys
from pathlib import Path

import numpy as np

EXHAUSTIVE = "TELETENSOR_TEST_EXHAUSTIVE" in os.environ  # `make test-long` sets it
# CI sets this to run an old client against a new server.
COMMAND = os.environ.get("TELETENSOR_TEST_SERVER") or str(
    Path(sys.executable).with_name("teletensor")
)
BACKEND = os.environ.get("TELETENSOR_TEST_BACKEND", "numpy")  # `make test-backends` sets it
# Otherwise the oracle and the server can be different versions of NumPy, which round differently.
SAME_NUMPY = "TELETENSOR_TEST_SERVER" not in os.environ and BACKEND == "numpy"
# NumPy 2.0 rounds a complex product or sum differently by where its operands lie in memory.
REPEATABLE_COMPLEX = np.__version__ >= "2.1"
