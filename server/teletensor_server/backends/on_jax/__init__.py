"""The JAX back end.

The `device` makes an `executable` of each op, from the standard kernels and JAX's `library`.
`compiling` makes one of as much of a function as `tracing` can follow.
"""

import logging
import os

from teletensor_server.backends.device import Device

_log = logging.getLogger(__name__)


def start(cpu_count: int, *, allows_tf32: bool) -> list[Device]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes 75% of a GPU
    import jax

    from teletensor_server.backends.on_jax.device import JaxDevice

    settings = {
        "jax_enable_x64": True,
        "jax_default_matmul_precision": "default" if allows_tf32 else "highest",
        "jax_num_cpu_devices": cpu_count,
        # Each op runs on its client's thread, so that one user's cannot queue behind another's.
        "jax_cpu_enable_async_dispatch": False,
        "jax_traceback_filtering": "off",
    }
    for name, value in settings.items():
        jax.config.update(name, value)
    try:
        gpus = [x for x in jax.local_devices() if x.platform == "gpu"]
    except RuntimeError as error:
        _log.warning("jax cannot use the GPUs, which are left out: %s", error)
        gpus = []
    kinds = {"gpu": gpus, "cpu": jax.local_devices(backend="cpu")}
    return [JaxDevice(f"{kind}:{i}", x) for kind, xs in kinds.items() for i, x in enumerate(xs)]
