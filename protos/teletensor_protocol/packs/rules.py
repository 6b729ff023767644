"""Shape rules as text, which a client can apply without running any of a pack's code.

`(..., n), (n, m) -> float(..., m), int64(k, ?)` has a term for each array that the op takes, and
one for each result. docs/packs.md describes them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.attributes import as_int
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec

_DIMENSION = r"(?:\w+|\?)"
_TERM = re.compile(rf"(\w*)\(((?:(?:\.\.\.|{_DIMENSION})(?:,{_DIMENSION})*)?),?\)")


class _Term(NamedTuple):
    dtype: str
    is_batched: bool
    dimensions: list[str]


class Rule:
    def __init__(self, text: str) -> None:
        self.text = text
        inputs, arrow, results = "".join(text.split()).partition("->")
        self.inputs, self.results = self._terms(inputs), self._terms(results)
        if not (arrow and self.results) or any(x.dtype for x in self.inputs):
            raise self._malformed()
        for term in self.results:
            if term.dtype not in ("", "same", "float"):
                dtypes.named(term.dtype)

    def _malformed(self) -> InvalidValueError:
        return InvalidValueError(
            f"a rule reads like '(..., n), (n) -> float(...)', and not {quote(self.text)}"
        )

    def _terms(self, text: str) -> list[_Term]:
        matches = list(_TERM.finditer(text))
        if ",".join(x[0] for x in matches) != text:
            raise self._malformed()
        named = [(x[1], x[2].split(",") if x[2] else []) for x in matches]
        return [_Term(dtype, "..." in x, [n for n in x if n != "..."]) for dtype, x in named]

    def apply(self, inputs: Sequence[Spec | None], attrs: Mapping[str, Any]) -> list[Spec]:
        """None stands for an optional array that was left out."""
        lengths: dict[str, int] = {}
        batches: list[Dims | None] = [()]
        for term, x in zip(self.inputs, inputs, strict=True):
            if x is not None and x.shape is None:
                batches += [None] * term.is_batched
            elif x is not None:
                batches.append(self._match(term, x.shape, lengths))
        batch = shapes.broadcast(*batches)
        pairs = zip(self.inputs, inputs, strict=True)
        of_inputs = {name for term, x in pairs if x is not None for name in term.dimensions}

        def length(name: str) -> int | None:
            if name.isdecimal():
                return int(name)
            value = None if name in of_inputs else attrs.get(name)
            return as_int(value) if isinstance(value, int | np.integer) else lengths.get(name)

        given = [x.dtype for x in inputs if x is not None]
        results = []
        for term in self.results:
            lead = batch if term.is_batched else ()
            shape = None if lead is None else (*lead, *map(length, term.dimensions))
            results.append(specs.dense(shape, _dtype(term.dtype, given)))
        return results

    def _match(self, term: _Term, shape: Dims, lengths: dict[str, int]) -> Dims:
        """Gives the leading dimensions."""
        cut = len(shape) - len(term.dimensions)
        fits = cut == 0 or (cut > 0 and term.is_batched)
        for name, n in zip(term.dimensions, shape[cut:], strict=True) if fits else ():
            if n is not None and name != "?":
                fits &= n == (int(name) if name.isdecimal() else lengths.setdefault(name, n))
        if not fits:
            known = "".join(f", where {name} is {n}" for name, n in lengths.items())
            raise InvalidValueError(f"an input of shape {shape} does not fit {self.text}{known}")
        return shape[:cut]


def _dtype(word: str, given: Sequence[Any]) -> Any:
    if word not in ("", "same", "float"):
        return dtypes.named(word)
    if not (word and given) or any(x is None for x in given):
        return None
    dtype = dtypes.canonical(np.result_type(*given))
    return dtypes.FLOAT64 if word == "float" and dtype.kind in "biu" else dtype
