"""Prepares a ufunc of `scipy.special`. Only one that is quick on any argument may be fused."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from teletensor_protocol.ops import Attrs
from teletensor_protocol.ops.special import scipy_special
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import special_limits, steps, stoppable
from teletensor_server.backends.on_numpy.fusion import traits
from teletensor_server.backends.on_numpy.kernels import special
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.ir.steps import Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value


def prepare(attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec], options: Options) -> Step:
    given, nbytes = dict(attrs), sum(x.nbytes for x in outputs)

    def run(job: Job, operands: list[Any]) -> list[Value]:
        arrays = [x.array if type(x) is Value else x for x in operands]
        lighten = functools.partial(stoppable.drop_other_arrays, job, operands, nbytes)
        results = special.evaluate(job, options, arrays, nbytes, lighten, **given)
        return steps.counted(job, outputs, results)

    step = Step(scipy_special, outputs, run)
    if given["function"] in special_limits.QUICK:
        if math.prod(outputs[0].shape) <= special.QUICK_PIECE:
            step = steps.prepare(scipy_special, attrs, inputs, outputs)
        step.traits = traits.of(scipy_special, attrs, inputs, outputs, options)
    return step
