"""The tape, which records the ops that depend on watched arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from teletensor import _tree
from teletensor._array import creation
from teletensor._array.variable import snapshot
from teletensor._core import dispatch, scope
from teletensor._core.values import Cell, DeferredView, Operand, TapeKey, Value
from teletensor._gradients import registry, shaping
from teletensor._gradients.assignments import is_assignment
from teletensor._gradients.backward import TapeEntry, backpropagate
from teletensor._gradients.registry import JointRule
from teletensor._gradients.threads import Tracker, open_tapes
from teletensor._gradients.totals import Accumulator
from teletensor._handles import views
from teletensor._handles.apply import apply, apply_on, as_whole, find_target, home_of, move, read
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops, shapes
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    NoGradientError,
    StateError,
    translating,
)
from teletensor_protocol.ops import Attrs, Op

# An update that combines in one of these ways is linear, so its rule needs no old values.
LINEAR_UPDATES = ("", "add", "subtract")


class Recorder(Tracker):
    """What a tape shows to the dispatch point."""

    hides_outer_tapes = False

    def __init__(self, *, watches_variables: bool) -> None:
        super().__init__()
        self.entries: list[TapeEntry] = []
        self._watches_variables = watches_variables
        self._rules = registry.RULES
        # By a variable's key, that of the tracked value that it was last assigned.
        self._assigned: dict[TapeKey | None, TapeKey] = {}

    def stop(self) -> None:
        """Forgets what it has, and records no more."""
        self.entries, self.tracked, self._watches_variables = [], set(), False
        self._assigned, self.public = {}, set()

    def key_of(self, x: Operand) -> TapeKey | None:
        """What it knows x by, if it tracks x."""
        if not isinstance(x, Value) or x.tape_key is None:
            return None
        return self._assigned.get(x.tape_key) or self._if_tracked(x.tape_key)

    def _if_tracked(self, key: TapeKey | None) -> TapeKey | None:
        is_tracked = key in self.tracked or (key and key.is_trainable and self._watches_variables)
        return key if is_tracked else None

    def tracks(self, x: Operand) -> bool:
        return self.key_of(x) is not None

    def watch(self, key: TapeKey) -> None:
        if self._if_tracked(key) is None:
            self._assigned.pop(key, None)
        self.tracked.add(key)

    def observe(
        self,
        op: Op,
        attrs: Attrs,
        operands: Sequence[Any],
        outputs: Sequence[Value],
        rule: JointRule | None = None,
    ) -> None:
        keys = list(map(self.key_of, operands))
        if not any(keys) or (rule is None and self._rules.get(op.name, True) is None):
            return
        if is_assignment(op, attrs):
            self._note_assignment(operands, outputs, keys)
        made = [y.ensure_tape_key() if shaping.is_inexact(y.spec) else None for y in outputs]
        if not any(made):
            return
        self.tracked.update(filter(None, made))
        is_update = op.effect is ops.Effect.UPDATE and outputs[0].spec.is_known
        if is_update and dict(attrs).get("combine", "") in LINEAR_UPDATES:
            # Holding on to them would make each update copy the whole array.
            operands, outputs = (
                [operands[0].without_data(), *operands[1:]],
                [outputs[0].without_data()],
            )
        self.entries.append(TapeEntry(op, attrs, tuple(operands), tuple(outputs), keys, made, rule))

    def _note_assignment(
        self, operands: Sequence[Value], outputs: Sequence[Value], keys: list[TapeKey | None]
    ) -> None:
        """Later reads go through this op, so that the backward pass can tell what they lose."""
        for index, y in enumerate(outputs):
            variable = operands[len(outputs) + index].tape_key
            keys[len(outputs) + index] = self._if_tracked(variable)
            self._assigned.pop(variable, None)
            if keys[index] and shaping.is_inexact(y.spec):
                self._assigned[variable] = y.ensure_tape_key()


def _set_observing(observer: dispatch.Observer, is_on: bool) -> None:
    tapes = [x for x in dispatch.active_tapes.get() if x is not observer and x is not open_tapes]
    is_eager = dispatch.active_trace.get() is None
    tapes += [observer] * is_on
    dispatch.active_tapes.set(tuple(tapes) if tapes or not is_eager else dispatch.other_threads)
    open_tapes.set(observer, is_open=is_on and is_eager)


@contextlib.contextmanager
def observing(observer: dispatch.Observer, is_on: bool) -> Iterator[None]:
    was_on = observer in dispatch.active_tapes.get()
    if is_on == was_on:
        yield
        return
    _set_observing(observer, is_on)
    try:
        yield
    finally:
        _set_observing(observer, was_on)


@contextlib.contextmanager
def _own_tapes_only() -> Iterator[None]:
    """Another thread's tape would only keep this one's arrays alive."""
    token = dispatch.active_tapes.set(
        [x for x in dispatch.active_tapes.get() if x is not open_tapes]
    )
    try:
        yield
    finally:
        dispatch.active_tapes.reset(token)


def _handles(tree: Any, what: str) -> tuple[list[TensorHandle], _tree.Structure]:
    leaves, structure = _tree.flatten(tree)
    for x in leaves:
        if not isinstance(x, TensorHandle):
            raise InvalidTypeError(
                f"{what} must be a handle or a variable, not a {type(x).__name__}: a tape only "
                "sees ops on those, so use tt.asarray() before computing with it"
            )
    return leaves, structure


def _stored(x: TensorHandle) -> Value:
    """The whole value that x is a view of."""
    x._cell.value.ensure_tape_key()  # a shared array is read into a new value, which takes its key
    return read(TensorHandle(x._cell), home_of(x))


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
        self._watched: dict[Cell, TapeKey] = {}  # what each held when it was watched

    def __enter__(self) -> "GradientTape":
        """Records the block's ops."""
        if self._recorder in dispatch.active_tapes.get():
            raise StateError("this tape is already recording")
        self._note_in_trace()
        _set_observing(self._recorder, True)
        return self

    def _note_in_trace(self) -> None:
        if (trace := dispatch.active_trace.get()) is not None:
            trace.note_tape()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _set_observing(self._recorder, False)
        # NumPy hides why `local[i] = x` was refused.
        if type(error) is ValueError and isinstance(error.__cause__, NoGradientError):
            raise error.__cause__ from None

    def stop_recording(self) -> contextlib.AbstractContextManager[None]:
        """A `with` block whose ops this tape does not record."""
        return observing(self._recorder, False)

    def watch(self, arrays: Any) -> None:
        """Records, from now on, what depends on a handle or on those in a nest of them.

        Integers and bools have no gradient, and are passed over.
        """
        for x in _handles(arrays, "what is watched")[0]:
            if shaping.is_inexact(x._spec):
                key = self._watched[x._cell] = _stored(x).ensure_tape_key()
                if not isinstance(self, PrivateTape):
                    self._recorder.public.add(key)
                self._recorder.watch(key)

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
        with observing(self._recorder, True):  # reading a view is an op
            values = [read(y, home_of(y)) for y in targets]
        # Each seed is checked before the tape is spent.
        seeded = [(y, _seed(seed, y)) for y, seed in zip(values, seeds, strict=True)]
        totals: dict[TapeKey, Accumulator] = {}
        for y, seed in seeded:
            if key := self._recorder.key_of(y):
                totals.setdefault(key, Accumulator(as_whole(y))).add(seed)
        keys = [self._watched.get(x._cell) or _stored(x).tape_key for x in wanted]
        entries = self._recorder.entries[:]
        if not self._is_persistent:
            self._is_spent = True
            self._recorder.stop()
        trace = dispatch.active_trace.get()
        with _own_tapes_only() if trace is None else trace.private_updates():
            backpropagate(entries, totals, set(filter(None, keys)))
        results = [
            _gradient_of(x, totals[key]) if key and key in totals else None
            for x, key in zip(wanted, keys, strict=True)
        ]
        return _tree.unflatten(structure, [g if g is None else _unshared(g) for g in results])


class PrivateTape(GradientTape):
    """For sources that were made for it, and so share their cells with nothing."""

    def __init__(self) -> None:
        super().__init__(watch_accessed_variables=False)

    def _note_in_trace(self) -> None:
        pass


def _seed(given: Any, value: Value) -> TensorHandle:
    y = as_whole(value)
    if given is None:
        return creation.ones_like(y)
    seed = creation.as_handle(given, y)
    with translating("output_gradients"):
        shapes.check_broadcast_to(seed._spec.shape, y._spec.shape)
    return move(shaping.sum_like(seed, y), value.owner)


def _gradient_of(x: TensorHandle, total: Accumulator) -> TensorHandle | None:
    """A view has the gradient of the elements that it shows."""
    if x._view is None:
        return total.whole()
    if isinstance(x._view, DeferredView) and not views.infer_shape(x):
        how = x._view
        if how.op is ops.elementwise.reinterpret:
            raise InvalidValueError("a view as another dtype has no gradient: watch a copy of it")
        outer = _gradient_of(how.inputs[0], total)
        inputs = [outer, *how.inputs[1:]]
        target = find_target(inputs)
        return None if outer is None else apply_on(target, how.op, how.attrs, inputs)[0]
    window = views.window_of(x)
    g = total.of_view(window, x._cell.value.spec.order or ())
    return g if g is None or window.part is None else apply(window.part, g)


def _unshared(g: TensorHandle) -> TensorHandle:
    """A writable handle that shares its data with no other."""
    if g._view is not None:
        return g.copy()
    return as_whole(read(snapshot(g), home_of(g)))
