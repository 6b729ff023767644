"""A traced computation, which XLA compiles at its first use."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from teletensor_protocol.specs import Spec
from teletensor_server.backends.resident import DeclinedError

# Takes traced operands and a list to add conditions to, and gives the results.
Traceable: TypeAlias = Callable[[Sequence[Any], list[Any]], list[Any]]

# XLA would otherwise skip a rounding that the program asks for, cancel `log(exp(x))`, and
# multiply by a divisor's reciprocal, after which `floor(x / 49)` is 0 at 49.
_EXACT = {
    "xla_allow_excess_precision": False,
    "xla_disable_hlo_passes": "algsimp,gpu-algebraic-simplifier",
}
# YNNPACK fuses elementwise ops with their sum. It counts on that pass to tidy up broadcasts,
# and crashes the process on `x - x.max(keepdims=True)`.
_WITHOUT_YNNPACK = {"xla_cpu_experimental_ynn_fusion_type": ""}
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@functools.cache
def quick_to_compile(jax_device: Any) -> dict[str, Any]:
    """The options that only save time, less those that this release of XLA has dropped."""
    known: dict[str, Any] = {}
    for name, value in _QUICK_TO_COMPILE.items():
        option: dict[str, Any] = {name: value}
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            compile_for(jax_device, lambda: (), [], **option)
            known |= option
    return known


def abstract(spec: Spec, jax_device: Any = None) -> Any:
    sharding = jax_device and jax.sharding.make_single_device_sharding(jax_device)
    return jax.ShapeDtypeStruct(spec.shape, spec.dtype, sharding=sharding)


def all_of(conditions: Sequence[Any]) -> Any:
    return functools.reduce(jnp.logical_and, conditions) if conditions else None


def checked(traceable: Traceable) -> Callable[..., tuple[list[Any], Any]]:
    """It gives the results, and whether they hold: None if they always do."""

    def run(*operands: Any) -> tuple[list[Any], Any]:
        conditions: list[Any] = []
        return traceable(operands, conditions), all_of(conditions)

    return run


def compile_for(
    jax_device: Any,
    function: Callable[..., Any],
    inputs: Sequence[Spec],
    *,
    donates: bool = False,
    may_broadcast: bool = True,
    **options: Any,
) -> Any:
    if may_broadcast:
        options |= _WITHOUT_YNNPACK
    jitted = jax.jit(
        function,
        out_shardings=jax.sharding.make_single_device_sharding(jax_device),
        donate_argnums=(0,) if donates else (),
        keep_unused=True,
    )
    return jitted.lower(*(abstract(x, jax_device) for x in inputs)).compile(_EXACT | options)


class Executable:
    """Raises a DeclinedError if a condition fails. One that donates checks them beforehand."""

    def __init__(
        self,
        jax_device: Any,
        traceable: Traceable,
        inputs: Sequence[Spec],
        *,
        donates: bool = False,
        **options: Any,
    ) -> None:
        run = checked(traceable)
        self._check = None
        if donates:
            if jax.eval_shape(run, *map(abstract, inputs))[1] is not None:
                self._check = compile_for(jax_device, lambda *xs: run(*xs)[1], inputs, **options)
            self._run = compile_for(
                jax_device, lambda *xs: (run(*xs)[0], None), inputs, donates=True, **options
            )
        else:
            self._run = compile_for(jax_device, run, inputs, **options)

    @functools.cached_property
    def scratch_bytes(self) -> int:
        return int(self._run.memory_analysis().temp_size_in_bytes)

    def __call__(self, *operands: Any) -> list[Any]:
        if self._check is not None and not self._check(*operands):
            raise DeclinedError
        results, holds = self._run(*operands)
        if holds is not None and not holds:
            raise DeclinedError
        for result in results:  # or a lack of memory would show in somebody's later op
            result.block_until_ready()
        return results  # type: ignore[no-any-return]
