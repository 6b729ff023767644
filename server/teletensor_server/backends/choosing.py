"""The flags that choose a back end and its devices."""

import argparse
import importlib.util
import logging
import re
from pathlib import Path

from teletensor_server.backends.backend import Backend
from teletensor_server.backends.device import Device
from teletensor_server.backends.on_numpy import options
from teletensor_server.runtime import units

MAX_CPU_DEVICES = 256
_DRIVER = Path("/dev")

_log = logging.getLogger(__name__)


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--backend",
        choices=["numpy", "torch", "jax"],
        help="what computes the ops (default: one that is installed and has a GPU, else numpy)",
    )
    parser.add_argument(
        "--cpu-devices",
        type=units.count,
        default=1,
        metavar="N",
        help="how many devices to make of the CPU (default: %(default)s)",
    )
    parser.add_argument(
        "--tf32", action="store_true", help="let a GPU round float32 products to 10 bits"
    )
    parser.add_argument(
        "--cluster", metavar="ADDRESS", help="a Dask scheduler, whose workers become cluster:0"
    )
    parser.add_argument(
        "--cluster-chunk-size",
        type=units.size,
        default="64MiB",
        metavar="SIZE",
        help="about how large the chunks of the cluster's arrays are (default: %(default)s)",
    )
    parser.add_argument(
        "--cluster-gather-limit",
        type=units.size,
        default="256MiB",
        metavar="SIZE",
        help="the largest array that the server fetches from it unasked (default: %(default)s)",
    )


def from_flags(args: argparse.Namespace, *, may_be_away: bool = False) -> Backend:
    """`may_be_away` lets it go on without a cluster's scheduler, until that is back."""
    if args.cpu_devices > MAX_CPU_DEVICES:
        raise ValueError(f"--cpu-devices is at most {MAX_CPU_DEVICES}")
    name, members = _asked_for(args) if args.backend else _best(args)
    return Backend(name, [*members, _cluster(args, may_be_away)] if args.cluster else members)


def _cluster(args: argparse.Namespace, may_be_away: bool) -> Device:
    if not args.cluster_chunk_size:
        raise ValueError("--cluster-chunk-size cannot be 0")
    try:
        from teletensor_server.backends.cluster.device import ClusterDevice
    except ImportError as error:
        raise ValueError(f"--cluster needs pip install 'teletensor[cluster]': {error}") from None
    sizes = args.cluster_chunk_size, args.cluster_gather_limit
    return ClusterDevice(args.cluster, *sizes, may_be_away=may_be_away)


def _asked_for(args: argparse.Namespace) -> tuple[str, list[Device]]:
    try:
        return args.backend, _usable(args.backend, args)
    except ImportError as error:
        raise ValueError(
            f"--backend {args.backend} needs pip install 'teletensor[{args.backend}]': {error}"
        ) from None


def _best(args: argparse.Namespace) -> tuple[str, list[Device]]:
    """Importing a library takes seconds, so that is left until a GPU has been seen."""
    for name in ("torch", "jax") if has_gpu(_DRIVER) else ():
        if importlib.util.find_spec(name) is None:
            continue
        try:
            members = _usable(name, args)
        except Exception as error:
            _log.warning("%s is installed, but cannot be used: %s", name, error)
            continue
        if members[0].name.startswith("gpu"):
            return name, members
        _log.info("%s is installed, but finds no GPU that it can use", name)
    return "numpy", _devices("numpy", args)


def has_gpu(folder: Path) -> bool:
    """NVIDIA's driver makes a file for each GPU; under Windows there is `dxg` for all."""
    return any(re.fullmatch(r"nvidia\d+|dxg", path.name) for path in folder.glob("*"))


def _usable(name: str, args: argparse.Namespace) -> list[Device]:
    """A library lists a GPU without starting it, so only an op shows that the driver suits it."""
    members = []
    for device in _devices(name, args):
        try:
            if not device.is_numpy:
                device.try_out()
        except MemoryError as error:
            _log.warning("%s", error)  # it will work once the other process lets go
        except Exception as error:
            if device.is_in_host_memory:
                raise ValueError(f"{name} fails on {device.name}: {error}") from None
            _log.warning("%s cannot use %s, which is left out: %s", name, device.name, error)
            continue
        members.append(device)
    return members


def _devices(name: str, args: argparse.Namespace) -> list[Device]:
    """The GPUs come first."""
    fusion = options.from_flags(args)
    if name == "torch":
        from teletensor_server.backends import on_torch

        return on_torch.start(args.cpu_devices, allows_tf32=args.tf32)
    if name == "jax":
        from teletensor_server.backends import on_jax

        return on_jax.start(args.cpu_devices, allows_tf32=args.tf32)
    return [Device(f"cpu:{i}", is_plain=not i, fusion=fusion) for i in range(args.cpu_devices)]
