"""The jax back end."""

from teletensor_server.backends.device import Device


def start(cpu_count: int, *, allows_tf32: bool) -> list[Device]:
    raise ImportError("not written yet")
