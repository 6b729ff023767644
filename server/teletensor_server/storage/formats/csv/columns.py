"""What chosen columns load as. Each kind converts a chunk's cells, on any thread."""

import threading
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_server.storage.formats import categories
from teletensor_server.storage.formats.csv import numbers
from teletensor_server.storage.formats.csv.numbers import Place, Texts
from teletensor_server.storage.formats.reporting import naming

_SAMPLE_CELLS = 200
_ZONED = r".*[T ][\d:.]+(Z|[+-][\d:]+)"
# Those that cannot be read are refused: as categories, they would sort and compare wrongly.
_DATE = r"(\d\d?[./-]\d\d?[./-]\d{4}|\d{4}[./-]\d\d?[./-]\d\d?|\d\d?/\d\d?/\d\d)([T ].*)?"
_AMOUNT = r"[-(]?(\p{Sc} ?[-\d.,]+|[\d.,]+\pZ?[%\p{Sc}])\)?|#[A-Z/0]+[!?]"


class Numbers:
    def __init__(self, positions: list[int], filler: Scalar, asked: DType | None) -> None:
        self.positions, self.filler, self.asked = positions, filler, asked
        self.is_empty = False  # it has only missing values, so it could as well be text
        # What pyarrow is asked for first.
        self.type = pa.float64() if asked is not None and asked.kind in "fc" else pa.int64()

    def convert(self, cells: Texts, mark: str, place: Place) -> Array:
        values = numbers.convert(cells, mark, self.filler, self.asked, place)
        if values.dtype.kind == "f":
            self.type = pa.float64()
        return values


class Words:
    """Its codes are in the order of `names`, which is that in which they were met."""

    def __init__(self, position: int) -> None:
        self.positions, self.type = [position], pa.string()
        self.names: dict[str, int] = {}
        self._nbytes, self._lock = 0, threading.Lock()

    def convert(self, cells: Texts, mark: str, place: Place) -> Array:
        found = pc.replace_substring(_with_nulls(cells), "\r", "\n").dictionary_encode()
        names = found.dictionary.to_pylist()
        with self._lock, naming(place(0)):
            self._nbytes += sum(len(x) for x in names if x not in self.names)
            codes = [self.names.setdefault(x, len(self.names)) for x in names]
            categories.check_size(len(self.names), self._nbytes)
        return np.array([*codes, -1], categories.CODES).take(np.array(found.indices.fill_null(-1)))


class Dates:
    """In the unit that NumPy would choose, but no longer than a second if they have a time."""

    def __init__(self, position: int, *, has_zone: bool) -> None:
        self.positions, self.type = [position], pa.string()
        self._zone = "UTC" if has_zone else None

    def convert(self, cells: Texts, mark: str, place: Place) -> Array:
        cells = _with_nulls(cells)
        digits = {"ns": r"\.\d{7}", "us": r"\.\d{4}", "ms": r"\.", "s": "[T ]"}
        units = (x for x, y in digits.items() if pc.any(pc.match_substring_regex(cells, y)).as_py())
        unit = next(units, "D")
        kind = pa.timestamp("s" if unit == "D" else unit, self._zone)
        return np.asarray(self._parse(cells, kind, 0, place)).astype(f"M8[{unit}]")

    def _parse(self, cells: Texts, kind: Any, start: int, place: Place) -> Any:
        try:
            return cells.cast(kind)
        except pa.ArrowInvalid:
            if half := len(cells) // 2:  # pyarrow does not say where
                self._parse(cells[:half], kind, start, place)
                return self._parse(cells[half:], kind, start + half, place)
        raise InvalidValueError(
            f"{place(start)}: {quote(cells[0].as_py())} is not an ISO date, such as 2024-01-31 or "
            f"2024-01-31T23:59{'Z' if self._zone else ''}: choose other columns with key=, or "
            "other rows with skiprows= and max_rows="
        )


Kind: TypeAlias = Numbers | Words | Dates


def _with_nulls(cells: Texts) -> Texts:
    is_missing = pc.is_in(cells, pa.array([*numbers.MISSING, "NaN", "nan", "NaT"]))
    return pc.if_else(is_missing, None, cells)


def kind_of(cells: Texts, otherwise: Numbers) -> Kind | None:
    """Going by the first that are not missing, if any. A slip does not turn numbers into text."""
    if not len(cells := _with_nulls(cells).drop_null()[:_SAMPLE_CELLS]):
        return None
    if numbers.matches(cells, _DATE).mean() >= 0.5:
        return Dates(*otherwise.positions, has_zone=bool(numbers.matches(cells, _ZONED)[0]))
    others = [x for x in cells.to_pylist() if not numbers.is_value(x)]
    words = [x for x in others if not numbers.STAND_IN.fullmatch(x)]
    is_text = len(others) == len(cells) or 2 * len(words) > len(cells)
    is_text = is_text and numbers.matches(cells, _AMOUNT).mean() < 0.5
    return Words(*otherwise.positions) if is_text and otherwise.asked is None else otherwise
