"""The tape, which records the ops that depend on watched arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from teletensor import _tree
from teletensor._array import creation
from teletensor._core import dispatch
from teletensor._core.values import Cell, Mark, Operand, Pending, Value
from teletensor._devices import scope
from teletensor._gradients import shaping
from teletensor._gradients.backward import Entry, backpropagate
from teletensor._gradients.registry import JointRule
from teletensor._gradients.totals import Total
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor._handles.variable import snapshot
from teletensor_protocol import ops, shapes
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    StateError,
    translating,
)
from teletensor_protocol.ops import Attrs, Op

# An update that combines in one of these ways is linear, so its rule needs no old values.
LINEAR_UPDATES = ("", "add", "subtract")


class Recorder:
    """What a tape shows to the dispatch point."""

    hides_outer_tapes = False

    def __init__(self, *, watches_variables: bool) -> None:
        self.entries: list[Entry] = []
        self.tracked: set[Mark] = set()
        self._watches_variables = watches_variables

    def stop(self) -> None:
        """Forgets what it has, and records no more."""
        self.entries, self.tracked, self._watches_variables = [], set(), False

    def tracks(self, x: Operand) -> bool:
        if type(x) is not Value or x.mark is None:
            return False
        return x.mark in self.tracked or (x.mark.is_trainable and self._watches_variables)

    def observe(
        self,
        op: Op,
        attrs: Attrs,
        operands: Sequence[Any],
        outputs: Sequence[Value],
        rule: JointRule | None = None,
    ) -> None:
        marks = [x.mark if self.tracks(x) else None for x in operands]
        if not any(marks):
            return
        made = [y.marked() if shaping.is_inexact(y.spec) else None for y in outputs]
        if not any(made):
            return
        self.tracked.update(filter(None, made))
        is_update = op.effect is ops.Effect.UPDATE and outputs[0].spec.is_known
        if is_update and dict(attrs).get("combine", "") in LINEAR_UPDATES:
            # Holding on to them would make each update copy the whole array.
            operands, outputs = [operands[0].ghost(), *operands[1:]], [outputs[0].ghost()]
        self.entries.append(Entry(op, attrs, tuple(operands), tuple(outputs), marks, made, rule))


def _handles(tree: Any, role: str) -> tuple[list[TensorHandle], _tree.Structure]:
    leaves, structure = _tree.flatten(tree)
    for x in leaves:
        if not isinstance(x, TensorHandle):
            raise InvalidTypeError(
                f"{role} must be a handle or a variable, not a {type(x).__name__}: a tape only "
                "sees ops on those, so use tt.asarray() before computing with it"
            )
    return leaves, structure


def _stored(x: TensorHandle) -> Value:
    """The whole value that x is a view of."""
    return dispatch.read(TensorHandle(x._cell), dispatch.home_of(x))


class GradientTape:
    """Records ops while its `with` block runs, and then gives gradients.

    It records what depends on an array given to `watch`, or on a trainable variable. Unless it is
    `persistent`, it can be asked once.
    """

    __module__ = "teletensor"

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._recorder = Recorder(watches_variables=watch_accessed_variables)
        self._is_persistent = persistent
        self._is_spent = False
        self._watched: dict[Cell, Mark] = {}  # what each held when it was watched

    def __enter__(self) -> "GradientTape":
        """Records the block's ops."""
        if self._recorder in dispatch.active_tapes.get():
            raise StateError("this tape is already recording")
        self._set_recording(True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._set_recording(False)

    def _set_recording(self, is_on: bool) -> None:
        others = [tape for tape in dispatch.active_tapes.get() if tape is not self._recorder]
        dispatch.active_tapes.set((*others, *[self._recorder] * is_on))

    @contextlib.contextmanager
    def _recording(self, is_on: bool) -> Iterator[None]:
        was_on = self._recorder in dispatch.active_tapes.get()
        self._set_recording(is_on)
        try:
            yield
        finally:
            self._set_recording(was_on)

    def stop_recording(self) -> contextlib.AbstractContextManager[None]:
        """A `with` block whose ops this tape does not record."""
        return self._recording(False)

    def watch(self, arrays: Any) -> None:
        """Records, from now on, what depends on a handle or on those in a nest of them.

        Integers and bools have no gradient, and are passed over.
        """
        for x in _handles(arrays, "what is watched")[0]:
            if shaping.is_inexact(x._spec):
                mark = self._watched[x._cell] = _stored(x).marked()
                self._recorder.tracked.add(mark)

    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """The gradients of the target's sum, in a nest like that of `sources`.

        A source that the target does not depend on gets None. `output_gradients`, in a nest like
        the target's, weights the target's elements. Each gradient is on its source's device.
        """
        if scope.active_device.get() is not None:  # an op's gradient runs where the op did
            with scope.device(None):
                return self.gradient(target, sources, output_gradients)
        if self._is_spent:
            raise StateError(
                "this tape has given its gradients: ask for all at once, or make it with "
                "persistent=True"
            )
        targets, target_structure = _handles(target, "a target")
        wanted, structure = _handles(sources, "a source")
        seeds = [None] * len(targets)
        if output_gradients is not None:
            with translating("output_gradients"):
                seeds = _tree.leaves_like(target_structure, output_gradients)
        with self._recording(True):  # reading a view is an op
            values = [dispatch.read(y, dispatch.home_of(y)) for y in targets]
        # Each seed is checked before the tape is spent.
        seeded = [(y, _seed(seed, y)) for y, seed in zip(values, seeds, strict=True)]
        totals: dict[Mark, Total] = {}
        for y, seed in seeded:
            if y.mark and self._recorder.tracks(y):
                totals.setdefault(y.mark, Total(dispatch.as_whole(y))).add(seed)
        marks = [self._watched.get(x._cell) or _stored(x).mark for x in wanted]
        entries = self._recorder.entries[:]
        if not self._is_persistent:
            self._is_spent = True
            self._recorder.stop()
        trace = dispatch.active_trace.get()
        with contextlib.nullcontext() if trace is None else trace.private_updates():
            backpropagate(entries, totals, set(filter(None, marks)))
        results = [
            _gradient_of(x, totals[mark]) if mark and mark in totals else None
            for x, mark in zip(wanted, marks, strict=True)
        ]
        return _tree.unflatten(structure, [g if g is None else _unshared(g) for g in results])


def _seed(given: Any, value: Value) -> TensorHandle:
    y = dispatch.as_whole(value)
    if given is None:
        return creation.ones_like(y)
    seed = creation.as_handle(given, y)
    with translating("output_gradients"):
        shapes.check_broadcast_to(seed._spec.shape, y._spec.shape)
    return dispatch.move(shaping.sum_like(seed, y), value.owner)


def _gradient_of(x: TensorHandle, total: Total) -> TensorHandle | None:
    """A view has the gradient of the elements that it shows."""
    if x._view is None:
        return total.whole()
    if isinstance(x._view, Pending) and not views.settle(x):
        how = x._view
        if how.op is ops.elementwise.reinterpret:
            raise InvalidValueError("a view as another dtype has no gradient: watch a copy of it")
        outer = _gradient_of(how.inputs[0], total)
        inputs = [outer, *how.inputs[1:]]
        target = dispatch.find_target(inputs)
        return None if outer is None else dispatch.apply_on(target, how.op, how.attrs, inputs)[0]
    window = views.window_of(x)
    g = total.of_view(window, x._cell.value.spec.order or ())
    return g if g is None or window.part is None else dispatch.apply(window.part, g)


def _unshared(g: TensorHandle) -> TensorHandle:
    """A writable handle that shares its data with no other."""
    if g._view is not None:
        return g.copy()
    return dispatch.as_whole(dispatch.read(snapshot(g), dispatch.home_of(g)))
