"""Converting between the stored and the physical values of a FITS image."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Encoding:
    """The BITPIX, BSCALE, BZERO and BLANK of an image."""

    bitpix: int
    scale: float = 1
    zero: float = 0
    blank: int | None = None

    @classmethod
    def from_header(cls, header: Any) -> Self:
        """Return the encoding that an astropy image header declares."""
        blank = header.get("BLANK") if header["BITPIX"] > 0 else None
        return cls(header["BITPIX"], header.get("BSCALE", 1), header.get("BZERO", 0), blank)

    @classmethod
    def from_dtype(cls, dtype: np.dtype) -> Self:
        """Return the standard encoding that stores every value of `dtype` exactly."""
        bits = 8 * dtype.itemsize
        if dtype.kind == "f":
            return cls(-max(bits, 32))
        return cls(bits, zero={"i": -128 * (bits == 8), "u": 2 ** (bits - 1) * (bits > 8)}[dtype.kind])

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(
            "u1" if self.bitpix == 8 else f">{'i' if self.bitpix > 0 else 'f'}{abs(self.bitpix) // 8}"
        )

    @property
    def physical_dtype(self) -> np.dtype:
        kind, size = self.stored_dtype.kind, self.stored_dtype.itemsize
        if self.scale == 1 and self.blank is None:
            if self.zero == 0:
                return np.dtype(f"{kind}{size}")
            if self.zero == {"u": -128, "i": 2 ** (8 * size - 1)}.get(kind):
                return np.dtype(f"{'i' if kind == 'u' else 'u'}{size}")
        return np.dtype(np.float64)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Return the physical values of `stored`, with NaN for BLANK."""
        values = stored.astype(self.physical_dtype)
        if values.dtype.kind != "f":
            return values + values.dtype.type(self.zero)  # The overflow converts the signedness.
        if (self.scale, self.zero) != (1, 0):
            values = values * self.scale + self.zero
        return values if self.blank is None else np.where(stored == self.blank, np.nan, values)

    def encode(self, values: np.ndarray) -> bytes:
        """Return the stored bytes of physical `values`. Only NaN becomes BLANK."""
        if values.dtype.kind != "f":
            return (values - values.dtype.type(self.zero)).astype(self.stored_dtype).tobytes()
        exact = values if (self.scale, self.zero) == (1, 0) else (values - self.zero) / self.scale
        if self.bitpix < 0:
            return exact.astype(self.stored_dtype).tobytes()
        limits = np.iinfo(self.stored_dtype)
        rounded = np.rint(np.nan_to_num(exact)).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
        stored = rounded.astype(self.stored_dtype)
        if self.blank is not None and limits.min <= self.blank <= limits.max:
            stored[stored == self.blank] = self.blank + (1 if self.blank < limits.max else -1)
            stored[np.isnan(values)] = self.blank
        return stored.tobytes()
