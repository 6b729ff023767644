"""Runs the `teletensor` command in this process, which saves starting one for each case."""

import contextlib
import io
import os
import sys
from typing import NamedTuple
from unittest import mock

from teletensor_server import cli

HOSTILE = 'a\nb\r\x1b[2J\x9b\u202e\u2028\u200b"\\ user=root'


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def complaint(self):
        """The one line of a failure."""
        assert (self.status != 0, self.out, self.err.count("\n")) == (True, "", 1), self
        assert self.err.startswith("teletensor") and self.err[:-1].isprintable()
        return self.err


def teletensor(*arguments, **variables):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    environment = {f"TELETENSOR_{name}": str(value) for name, value in variables.items()}
    status = 0
    with (
        mock.patch.object(sys, "argv", ["teletensor", *map(str, arguments)]),
        mock.patch.dict(os.environ, environment),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as stop:
            status = stop.code
            if isinstance(status, str):
                print(status, file=err)
                status = 1
    return Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
