"""Denoising of data larger than memory: Dask arrays and OME-Zarr stores.

Importing this package imports neither Dask nor Zarr.
"""

from tfwave.chunked.dask_arrays import denoise_lazily, is_dask_array
from tfwave.chunked.stores import StoreResult, denoise_store, is_zarr_store, read_samples

__all__ = [
    "StoreResult",
    "denoise_lazily",
    "denoise_store",
    "is_dask_array",
    "is_zarr_store",
    "read_samples",
]
