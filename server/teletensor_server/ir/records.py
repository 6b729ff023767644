"""Decodes the records of a batch. service.proto describes them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from teletensor_protocol import literals, shapes
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.ir.windows import Window

_TENSOR_SOURCES = (pb.Define.TENSOR, pb.Define.WINDOW, pb.Define.ELEMENT)
_CUT_SHORT = "its last record is cut short"

# A record's windows and their offsets, by the positions of their inputs.
Windows: TypeAlias = dict[int, tuple[Window, int]]


class Field(NamedTuple):
    """The words of one input."""

    source: int
    start: int
    stop: int
    order: Ints | None = None  # of a window or an element

    @property
    def rank(self) -> int:
        return (self.stop - self.start - 2) // 2


class RecordLayout:
    """Where the inputs are among the words of a numbered op's records."""

    def __init__(self, define: pb.Define) -> None:
        self.output_count = len(define.outputs)
        self.fields: list[Field] = []
        self.width = 0
        windows = list(define.windows)[::-1]
        for source in define.inputs:
            count, order = 1, None
            if source in (pb.Define.WINDOW, pb.Define.ELEMENT):
                if not windows:
                    raise InvalidValueError("an op has fewer windows than its inputs need")
                window = windows.pop()
                most = shapes.MAX_RANK if source == pb.Define.WINDOW else 0
                if window.rank > most or len(window.order) > shapes.MAX_RANK:
                    raise InvalidValueError("a window or an element has too many dimensions")
                count, order = 2 + 2 * window.rank, tuple(window.order)
            elif source not in pb.Define.Source.values():
                raise InvalidValueError("an input has an unknown source")
            self.fields.append(Field(source, self.width, self.width + count, order))
            self.width += count
        if windows:
            raise InvalidValueError("an op has more windows than its inputs need")
        self.tensors = [x.start for x in self.fields if x.source in _TENSOR_SOURCES]
        self.offsets = [x.start + 1 for x in self.fields if x.order is not None]
        self.numbers = [x.start for x in self.fields if x.source not in _TENSOR_SOURCES]
        self.has_windows = bool(define.windows)
        self.is_pair = self.tensors == [0, 1] and self.width == 2
        self.literals = [
            (x.start, x.source == pb.Define.SCALAR)
            for x in self.fields
            if x.source in (pb.Define.FLOAT, pb.Define.SCALAR)
        ]

    def take_windows(self, operands: list[Any]) -> Windows:
        """Leaves one operand for each input."""
        windows: Windows = {}
        for position, (source, start, stop, order) in enumerate(self.fields):
            if order is not None:
                words = slice(position + 1, position + stop - start)
                offset, *sizes = operands[words]
                del operands[words]
                shape, strides = (*sizes[: len(sizes) // 2],), (*sizes[len(sizes) // 2 :],)
                is_element = source == pb.Define.ELEMENT
                windows[position] = Window(order, shape, strides, is_element), offset
        return windows


L = TypeVar("L", bound=RecordLayout)


def decode(
    batch: pb.Batch,
    numbered: Mapping[int, L],
    entries: dict[int, Any],
    missing: Callable[[int], Any],
    note_early_free: Callable[[int], None] = lambda tensor_id: None,
) -> Iterator[tuple[L | None, int, list[Any]]]:
    """Gives each op, its first output and its operands; or None and the index of a command.

    The operands are the record's words, with each id and index replaced by what it stands for.
    Frees are carried out here. Those that follow an op come before it, so that it can have their
    buffers: the list of its operands is then all that holds them.
    """
    # Slices, because iterating over a repeated field ends in a costly IndexError.
    code: list[Any] = batch.code[:]
    tables = batch.floats[:], list(map(literals.decode_scalar, batch.scalars[:]))
    operands: list[Any]
    position, end = 0, len(code)
    code += (0, 0)  # so that looking past the end is safe
    while position < end:
        op = numbered.get(code[position])
        if op is not None:
            output = code[position + 1]
            start = position + 2
            position = start + op.width
            if position > end:
                raise InvalidValueError(_CUT_SHORT)
            if (output in entries or output <= 0) and op.output_count:
                raise InvalidValueError(f"the tensor id {output} is invalid or already in use")
            try:
                if op.is_pair:  # the commonest record, which needs no loop
                    operands = [entries[code[start]], entries[code[start + 1]]]
                else:
                    operands = code[start:position]
                    for at in op.tensors:
                        operands[at] = entries[operands[at]]
            except KeyError:
                operands = code[start:position]
                for at in op.tensors:
                    operands[at] = entries.get(operands[at]) or missing(operands[at])
            if op.literals:
                for at, table in op.literals:
                    operands[at] = tables[table][operands[at]]
            while code[position] < 0 and entries.pop(-code[position], None):
                position += 1
            yield op, output, operands
        elif code[position] < 0:
            if entries.pop(-code[position], None) is None:
                note_early_free(-code[position])
            position += 1
        elif code[position]:
            raise InvalidValueError(f"no op has the number {code[position]}")
        elif (position := position + 2) > end:
            raise InvalidValueError(_CUT_SHORT)
        else:
            operands = []  # the last ones are let go
            yield None, code[position - 1], operands
