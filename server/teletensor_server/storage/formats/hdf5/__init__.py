"""HDF5, through h5py. NetCDF4 and MATLAB 7.3 files are read as its dialects."""

from teletensor_server.storage.formats.hdf5.changing import updating
from teletensor_server.storage.formats.hdf5.reading import read
from teletensor_server.storage.formats.hdf5.writing import write

__all__ = ["read", "updating", "write"]
