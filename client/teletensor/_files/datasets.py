"""`open_dataset`: an xarray Dataset whose data stay on the server."""

from collections.abc import Iterable
from typing import Any

from teletensor._files import arrays
from teletensor._files.paths import Paths
from teletensor._xarray import labelled
from teletensor_protocol.errors import translating


def open_dataset(
    path: Paths,
    *,
    group: str | None = None,
    drop_variables: str | Iterable[str] = (),
    concat_dim: str | None = None,
    decode: bool = True,
    decode_times: bool = True,
    format: str | None = None,
    device: str | None = None,
) -> Any:
    """Has the server open NetCDF, HDF5 or Zarr as `xr.open_dataset` does, and reads no bulk data.

    The data variables hold handles. Indexes, text, and coordinates of up to 1 MiB come here.
    The files of a list or a pattern are combined by their coordinates, as by `open_mfdataset`, or
    else in their order along `concat_dim`. `decode=False` gives the stored numbers, and
    `decode_times=False` does so for times alone.
    """
    labelled.require_xarray()
    options: dict[str, Any] = {"decode": decode, "format": format, "device": device}
    target, attachment, request = arrays.request_for("open_dataset", path, None, **options)
    with translating("open_dataset"):
        request.as_dataset = True
        request.group = arrays.checked_option("group", group, str) or ""
        request.concat_dim = arrays.checked_option("concat_dim", concat_dim, str) or ""
        request.times_as_stored = not arrays.checked_option("decode_times", decode_times, bool)
        request.drop_variables.extend(arrays.checked_names(drop_variables))
    text, *members = arrays.run_load(attachment, request, target).values()
    return labelled.rebuild(text, members)
