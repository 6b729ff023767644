"""HDF5, through h5py."""

from teletensor_server.formats.hdf5.reading import read
from teletensor_server.formats.hdf5.writing import write

__all__ = ["read", "write"]
