"""Several files as one: each array is joined with its namesakes along an axis."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from teletensor_protocol import shapes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, quote, translating
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.backends.sources import joins, views
from teletensor_server.backends.sources import source as lazy
from teletensor_server.backends.sources.formulas import Mapped
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks, catalogue, categories, reporting, tables
from teletensor_server.storage.formats.finding import Source
from teletensor_server.storage.formats.groups import listing
from teletensor_server.storage.formats.stored import Contents, Pieces, Ranges, Stored, named, unread

_BYTES_FOR_DESCRIPTION = 500  # of one array in one file


@contextlib.contextmanager
def read(sources: Sequence[Source], request: LoadRequest, job: Job) -> Iterator[Contents]:
    """The arrays are filled when the block ends, so that one file at a time is open."""
    with contextlib.ExitStack() as reservations:
        files: list[dict[str, Stored]] = []
        for source in sources:
            stop_if_cancelled(job)
            with catalogue.opened(*source, job) as contents:
                files.append({k: x._replace(fill=unread) for k, x in named(contents).items()})
                if differing := sorted(files[-1].keys() ^ files[0].keys()):
                    raise InvalidValueError(
                        f"it and {quote(sources[0].location.shown)} do not both have "
                        f"{listing(differing)}: choose arrays with key="
                    )
            nbytes = _BYTES_FOR_DESCRIPTION * len(files[-1])
            reservations.enter_context(blocks.reserving(job, nbytes))
        arrays = {}
        for name in files[0]:
            with reporting.naming(name and quote(name)):
                arrays[name] = _Joined([x[name] for x in files], sources, request, job)
        yield arrays[""].whole if "" in arrays else {name: x.whole for name, x in arrays.items()}
        for position, source in enumerate(sources):
            if wanted := {name: x for name, x in arrays.items() if x.wants(position)}:
                with catalogue.opened(*source, job) as contents:
                    for name, joined in wanted.items():
                        with reporting.naming(name and quote(name)):
                            joined.fill_from(position, named(contents).get(name))


def as_source(whole: Stored, files: Sequence[lazy.Source]) -> lazy.Source:
    """From the sources of its pieces."""
    assert whole.pieces
    (each, axis, is_stacked), tiles = whole.pieces, []
    for piece, x in zip(each, files, strict=True):
        if piece.categories and whole.categories and piece.categories != whole.categories:
            x = Mapped(categories.new_codes(piece.categories, whole.categories).take, [x], x.dtype)
        if x.dtype != whole.dtype:
            x = Mapped(functools.partial(_cast, whole.dtype), [x], whole.dtype)
        if x.size:
            tiles.append(views.reshaped(x, (*x.shape[:axis], *[1] * is_stacked, *x.shape[axis:])))
    return joins.joined(tiles, axis)


def _cast(dtype: DType, numbers: Array) -> Array:
    return tables.cast(numbers, dtype, False, lambda _: "among the other files")


class _Joined:
    def __init__(
        self, pieces: list[Stored], sources: Sequence[Source], request: LoadRequest, job: Job
    ) -> None:
        self._job, self._out = job, np.empty(0)
        self._ranges: Ranges = ()
        self._has_text = any(x.categories for x in pieces)
        are_alike = not (self._has_text and any(x.as_text for x in pieces))
        self._pieces = pieces = list(map(self._like_the_others, pieces))
        first = pieces[0]
        if any(x.sparse for x in pieces):
            raise InvalidValueError(
                "sparse arrays are not joined as they load: leave it out with key=, or load each "
                "file and use teletensor.scipy.sparse.vstack"
            )
        if undescribed := [x for x in pieces if not x.is_known]:
            self.whole = undescribed[0]
            return
        by_default = first.is_picture or not first.shape
        self._is_stacked = request.stack if request.HasField("stack") else by_default
        with translating("axis="):
            self._axis = axis = shapes.axis_index(request.axis, len(first.shape) + self._is_stacked)
        for piece, source in zip(pieces, sources, strict=True):
            if difference := self._difference(piece, first):
                raise InvalidValueError(
                    f"{quote(source.location.shown)} cannot be joined with "
                    f"{quote(sources[0].location.shown)}: {difference}"
                )
        lengths = (1 if self._is_stacked else x.shape[axis] for x in pieces)
        self._starts = [0, *itertools.accumulate(lengths)]
        rest = self._others(first.shape)
        # A table with no rows has a dtype by default only.
        found = {x.dtype for x in pieces if 0 not in x.shape} or {first.dtype}
        self.whole = first._replace(
            shape=(*rest[:axis], self._starts[-1], *rest[axis:]),
            dtype=functools.reduce(np.promote_types, sorted(found, key=str)),
            fill=self._fill_later,
            is_column_major=False,
            chunk=None,
            pieces=Pieces(pieces, axis, self._is_stacked) if are_alike else None,
            problem=next((x.problem for x in pieces if x.problem), ""),
            dimensions=() if self._is_stacked else first.dimensions,
            categories=categories.merged([x.categories for x in pieces]),
        )

    def _like_the_others(self, piece: Stored) -> Stored:
        if not (self._has_text and (text := piece.as_text)):
            return piece

        def fill(out: Array, ranges: Ranges) -> None:
            out[...] = 0 if text.names else -1

        return piece._replace(dtype=categories.CODES, categories=text, fill=fill)

    def _others(self, items: Sequence[int]) -> tuple[int, ...]:
        """Of a piece's lengths, those that have to agree."""
        return tuple(
            items if self._is_stacked else (*items[: self._axis], *items[self._axis + 1 :])
        )

    def _difference(self, piece: Stored, first: Stored) -> str:
        is_alike = len(piece.shape) == len(first.shape)
        if not is_alike or self._others(piece.shape) != self._others(first.shape):
            return f"their shapes are {piece.shape} and {first.shape}"
        if piece.labels != first.labels and (self._is_stacked or self._axis == 0):
            return (
                f"their columns are {quote(piece.labels)} and {quote(first.labels)}. Choose "
                "columns by name, with columns="
            )
        if piece.dimensions != first.dimensions:
            return f"their dimensions are {quote(piece.dimensions)} and {quote(first.dimensions)}"
        is_time = piece.dtype.kind == first.dtype.kind in "Mm"  # decoded, each by its own units
        if not is_time and piece.attributes.get("units") != first.attributes.get("units"):
            units = [quote(x.attributes.get("units")) for x in (piece, first)]
            return f"their units are {' and '.join(units)}"
        if (piece.categories is None) != (first.categories is None):
            return "one has text, and the other numbers"
        if piece.is_picture and piece.dtype != first.dtype:
            return f"their pixels are {piece.dtype} and {first.dtype}"
        return ""

    def _fill_later(self, out: Array, ranges: Ranges) -> None:
        self._out, self._ranges = out, ranges

    def _overlap(self, position: int) -> tuple[slice, slice]:
        return blocks.overlap(self._ranges[self._axis], *self._starts[position : position + 2])

    def wants(self, position: int) -> bool:
        return bool(self._ranges) and (here := self._overlap(position)[1]).start < here.stop

    def fill_from(self, position: int, piece: Stored | None) -> None:
        piece = reporting.unchanged(piece and self._like_the_others(piece), self._pieces[position])
        (there, here), axis, start = self._overlap(position), self._axis, self._starts[position]
        own = [range(there.start - start, there.stop - start, there.step)] * (not self._is_stacked)
        ranges = (*self._ranges[:axis], *own, *self._ranges[axis + 1 :])
        out = self._out[(*[slice(None)] * axis, here.start if self._is_stacked else here, ...)]
        if piece.dtype == out.dtype:
            piece.fill(out, ranges)
        else:
            # The piece as it is stored, as it is cast, and the copies that check the cast.
            with blocks.reserving(self._job, 4 * out.nbytes):
                piece.fill(numbers := np.zeros(out.shape, piece.dtype), ranges)
                out[...] = _cast(out.dtype, numbers)
        if piece.categories is not None and self.whole.categories is not None:
            categories.recode(out, piece.categories, self.whole.categories, self._job)
