"""Steps that fail on floating-point conditions, as NumPy's ops do under `np.errstate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import failing, ops
from teletensor_protocol.errors import InvalidValueError, RemoteRuntimeWarning, quote
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.device import Device
from teletensor_server.backends.on_numpy import kernels
from teletensor_server.ir.steps import Runner, Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, reserving

_MODES = {
    name + suffix: (name, mode)
    for name in ("divide", "over", "under", "invalid")
    for suffix, mode in [("", "raise"), (failing.AS_WARNING, "log")]
}


class _RaisingLog:
    """The `warnings` module would not do, since its filters are for all threads."""

    def write(self, text: str) -> None:
        raise RemoteRuntimeWarning(text.removeprefix("Warning: ").strip())


def prepare(
    op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec], device: Device
) -> Step:
    """The step has no kernel or traits, so nothing fuses it, goes round it or leaves it out."""
    conditions, attrs = dict(attrs)[ops.ERRSTATE], ops.without_errstate(attrs)
    if not _MODES.keys() >= set(conditions):
        raise InvalidValueError(f"{op.name}: {quote(conditions)} are not among {list(_MODES)}")
    if op.effect is not Effect.NEW and op.effect is not Effect.UPDATE:
        raise InvalidValueError(f"{op.name}: it computes nothing, so takes no {ops.ERRSTATE}")
    modes: dict[str, Any] = dict(map(_MODES.__getitem__, conditions))
    inner = device.prepare_with_numpy(op, attrs, inputs, outputs).run
    if op.effect is Effect.UPDATE and device.is_numpy:  # other devices give NumPy a copy
        inner = _undoing(inner, attrs)
    # A client gives integer arithmetic conditions only for scalars, which look like arrays here.
    elif (
        op.signals is ops.Signals.SCALARS
        and outputs[0].shape == ()
        and outputs[0].dtype.kind in "iu"
    ):
        inner = _on_scalars_first(inner, op, device)

    def run(job: Job, operands: list[Any]) -> list[Value]:
        with np.errstate(call=_RaisingLog(), **modes):
            return inner(job, operands)

    return Step(op, outputs, run)


def _on_scalars_first(runner: Runner, op: Op, device: Device) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        scalars = [device.to_numpy(x.array)[()] if type(x) is Value else x for x in operands]
        assert op.operator
        op.operator(*scalars)
        return runner(job, operands)

    return run


def _undoing(runner: Runner, attrs: Attrs) -> Runner:
    """NumPy raises after it has written, and a failed update is to destroy nothing."""
    window = tuple([x for x in attrs if x[0] in ("order", "shape", "strides")])
    view = kernels.bind(ops.strided.strided_view, window)
    order = dict(window).get("order")

    def run(job: Job, operands: list[Any]) -> list[Value]:
        base = operands[0].array
        if not base.flags.writeable or (order and not base.transpose(order).flags.c_contiguous):
            return runner(job, operands)  # it works on a copy
        written = view(base, operands[1]) if window else base
        with reserving(job.account, written.nbytes):
            before = written.copy("K")
            try:
                return runner(job, operands)
            except (FloatingPointError, RemoteRuntimeWarning):
                written[...] = before
                raise

    return run
