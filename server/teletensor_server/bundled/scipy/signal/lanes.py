"""Filters the rows of an array on several threads. Each row meets the same kernel as before."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import specs
from teletensor_server.backends.on_numpy.stoppable import NOTICEABLE_SECONDS
from teletensor_server.backends.on_numpy.threaded.team import DeclinedError, Team, cut, require
from teletensor_server.packs import PackOp

_PIECE_SECONDS = 0.05
_LONGEST_PIECE_SECONDS = 2  # as bounds go; a stop has to wait for a piece
_COPIES = 6  # that a filter makes of its piece


def by_rows(ops: dict[str, PackOp]) -> dict[str, PackOp]:
    return {name: dataclasses.replace(op, threaded=_threaded(op)) for name, op in ops.items()}


def _threaded(op: PackOp) -> Callable[..., Any]:
    def run(team: Team, *args: Any, **kwargs: Any) -> Any:
        assert op.seconds
        given = op.signature.bind(*args, **kwargs).arguments
        x = given.pop("x")
        require(isinstance(x, np.ndarray) and x.ndim > 1 and x.size and x.flags.c_contiguous)
        require(type(given["axis"]) is int and given["axis"] in (-1, x.ndim - 1))
        require(given.get("zi") is None and np.ndim(given.get("cval", 0)) == 0)
        rows, given["axis"] = x.reshape(-1, x.shape[-1]), -1
        seconds = op.seconds(*args, **kwargs)
        require(len(rows) > 1 and team.threads > 1 and seconds >= NOTICEABLE_SECONDS)
        row_seconds = op.seconds(x=rows[:1], **given)
        require(row_seconds < _LONGEST_PIECE_SECONDS)
        growth = max(float(given.get("up", 1)) / float(given.get("down", 1)), 1)
        step = max(int(_PIECE_SECONDS * len(rows) / seconds), 1)
        team.reserve(_COPIES * 16 * growth * rows[:step].size * team.threads)
        try:
            first = op.function(x=rows[:1], **given)
        except (ValueError, TypeError):
            raise DeclinedError from None  # the message should have the whole array's shape
        result = team.empty(specs.dense((*x.shape[:-1], first.shape[1]), first.dtype))
        filtered = result.reshape(len(rows), first.shape[1])
        filtered[:1] = first

        def fill(piece: slice) -> None:
            filtered[piece] = op.function(x=rows[piece], **given)

        team.map(fill, cut(1, len(rows), step))
        return result

    return run
