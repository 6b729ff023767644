"""Errors that a test expects."""

import sys

import grpc
import pytest

import teletensor as tt


def fails(code, text=""):
    return pytest.raises(grpc.RpcError, check=lambda e: e.code() is code and text in e.details())


def raises(code, match=None):
    return pytest.raises(tt.Error, match=match, check=lambda e: e.code is grpc.StatusCode[code])


def here(offset=0):
    """The caller's file and line, as an error names them."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"
