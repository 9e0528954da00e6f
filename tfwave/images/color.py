"""Expressing H.273 color codes (CICP) as ICC profiles, for formats that have no field for the codes."""

from typing import Any

# The CIE xy coordinates of white, and of red, green and blue.
_D65 = (0.3127, 0.329)
_PRIMARIES = {
    1: (_D65, (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)),
    5: (_D65, (0.64, 0.33, 0.29, 0.6, 0.15, 0.06)),
    6: (_D65, (0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    9: (_D65, (0.708, 0.292, 0.17, 0.797, 0.131, 0.046)),
    11: ((0.314, 0.351), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
    12: (_D65, (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
}
_TRANSFER_FUNCTIONS: dict[int, dict[str, Any]] = {
    **{code: {"transferfunction": "rec709"} for code in (1, 6, 14, 15)},
    4: {"gamma": 2.2},
    5: {"gamma": 2.8},
    8: {"gamma": 1.0},
    13: {"transferfunction": "srgb"},
}
_UNSPECIFIED, _SRGB = 2, (1, 13)
_CREATION_DATE = bytes.fromhex("07d000010001000000000000")


def create_icc_profile(cicp: tuple[int, int], is_rgb: bool) -> bytes | None:
    """Create the ICC profile of a color space.

    Args:
        cicp: The H.273 codes of the primaries and the transfer function.
        is_rgb: Whether the image is RGB instead of gray.

    Returns:
        The profile; b"" for sRGB, which needs none; or None if no profile is equivalent, as for PQ and HLG.
    """
    primaries, transfer = (
        default if code == _UNSPECIFIED else code for code, default in zip(cicp, _SRGB, strict=True)
    )
    if (primaries, transfer) == _SRGB:
        return b""
    if primaries not in _PRIMARIES or transfer not in _TRANSFER_FUNCTIONS:
        return None
    from imagecodecs import cms_profile

    white, colors = _PRIMARIES[primaries]
    settings: dict[str, Any] = {**_TRANSFER_FUNCTIONS[transfer], "primaries": colors if is_rgb else None}
    profile = cms_profile("rgb" if is_rgb else "gray", whitepoint=white, **settings)
    return profile[:24] + _CREATION_DATE + profile[36:]  # A fixed date makes outputs reproducible.
