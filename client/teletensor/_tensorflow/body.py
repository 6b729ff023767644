"""A checked function, which runs by issuing its nodes' ops in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from teletensor._tensorflow import values
from teletensor._tensorflow.attributes import Callee
from teletensor._tensorflow.values import NeedsValues, Value
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import TRANSLATED, translate


class Step(NamedTuple):
    """A node. Its inputs and outputs are slots: the arguments come first, then each output."""

    label: str
    run: Callable[..., list[Value]]
    inputs: Sequence[int]
    outputs: range
    is_stateful: bool


@dataclass(eq=False)
class Body(Callee):
    name: str
    input_names: Sequence[str]
    input_types: Sequence[str]
    output_types: Sequence[str]
    outputs: Sequence[tuple[str, Sequence[str]]]  # by name, as other functions refer to them
    steps: Sequence[Step]
    results: Sequence[int]
    slot_count: int
    unchanged: frozenset[int]
    is_stateful: bool
    size: int  # in nodes, once calls are inlined
    depth: int  # of calls

    def __call__(self, *inputs: Value) -> list[Value]:
        slots = self._run(inputs)
        return [slots[i] for i in self.results]

    def known_results(self, *inputs: Value) -> list[Array]:
        slots = self._run(inputs)
        try:
            return [values.known(slots[i]) for i in self.results]
        except NeedsValues as error:
            raise NeedsValues(str(error), self._sources(self.results, slots)) from None

    def _run(self, inputs: Sequence[Value]) -> list[Value]:
        slots = [*inputs, *[None] * (self.slot_count - len(inputs))]
        for label, run, reads, writes, _ in self.steps:
            try:
                slots[writes.start : writes.stop] = run(*[slots[i] for i in reads])
            except NeedsValues as error:
                needed = [i for i in reads if any(_holds(slots[i], x) for x in error.values)]
                raise NeedsValues(f"{label}: {error}", self._sources(needed, slots)) from None
            except TRANSLATED as error:
                raise translate(error, label) from None
        return slots

    def _sources(self, needed: Sequence[int], slots: Sequence[Value]) -> list[Value]:
        """The arguments that settle the values in those slots, if any do."""
        unknown = set(needed)
        for step in reversed(self.steps):
            if not unknown.isdisjoint(step.outputs):
                inputs = [i for i in step.inputs if not values.is_local(slots[i])]
                if step.is_stateful or not inputs:
                    return []
                unknown.update(inputs)
        return [slots[i] for i in unknown if i < len(self.input_types)]


def _holds(value: Value, x: Value) -> bool:
    return value is x or (isinstance(value, values.Packed) and any(y is x for y in value.elements))
