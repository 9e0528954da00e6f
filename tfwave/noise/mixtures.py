"""General-purpose noise mixtures for blind training."""

from typing import Any

from tfwave.noise.arguments import validate_number
from tfwave.noise.base import Degradation
from tfwave.noise.composite import Chain, Mixture
from tfwave.noise.correlated import Camera, Grain
from tfwave.noise.graphics import Blocks, Print
from tfwave.noise.jpeg import JPEG
from tfwave.noise.scenes import Fluorescence, Recolor, Sharpen, Soften, Stars, Stripes
from tfwave.noise.sensor import Banding, Gaussian, HotPixels, PoissonGaussian, Quantize, SaltAndPepper
from tfwave.noise.transforms import Enlarge, FlatMask


def create_mixture(*parts: tuple[float, Degradation], **kwargs: Any) -> Mixture:
    """Return a `Mixture` of `(weight, layer)` pairs. `kwargs` go to its constructor."""
    return Mixture([part for _, part in parts], [weight for weight, _ in parts], **kwargs)


def _create_softening(chance: float) -> Chain:
    return Chain([Enlarge(chance=0.55), Soften()], chance=chance)


def _create_common_noise() -> Mixture:
    levels = create_mixture(
        (3, Gaussian((8, 56), uneven=0.1, gray=0.4)),
        (1, Gaussian((0.3, 100), logarithmic=True, uneven=0.1, gray=0.4)),
    )
    return create_mixture(
        (9, Chain([levels, Quantize(chance=0.25)])),
        (2, Chain([Fluorescence(), PoissonGaussian((6, 1500), (0.05, 4), crosstalk=0.25)], gray=0.75)),
        (5, Chain([_create_softening(1), Camera()], gray=0.1)),
    )


def _create_unusual_noise() -> Mixture:
    def create_white(low: float = 1, high: float = 30, chance: float = 1) -> Gaussian:
        return Gaussian((low, high), logarithmic=True, chance=chance)

    enlarge = Mixture([Enlarge(2, "nearest"), Enlarge(2), Enlarge(1.5), Enlarge(3, "bilinear")])
    defects = create_mixture(
        (2, HotPixels((5e-4, 0.02), (0.25, 1), dead=(0, 0.4), colored=0.4)),
        (1, SaltAndPepper((0.005, 0.15), colored=0.4)),
        (5, Banding((2, 12), "either")),
    )
    # One drawing or very bright star field gives ten times a photograph's gradient, so they are kept rare.
    stars = [Stars(brightest=(0.2, 30)), PoissonGaussian((50, 2000), (0.5, 5))]
    return create_mixture(
        (
            6,
            Chain(
                [_create_softening(0.8), Grain((4, 18), (0.9, 2.6), colored=0.3), create_white(1, 8, 0.25)],
                gray=0.65,
            ),
        ),
        (1, Chain([Gaussian((4, 35), logarithmic=True), enlarge], gray=0.4)),
        (8, Chain([_create_softening(0.75), create_white(2, 18, 0.95), defects], gray=0.65)),
        (1, Chain([create_white(1, 15, 0.6), JPEG((8, 70), subsampled=0.8, aligned=False)], gray=0.25)),
        (1, Chain([Fluorescence((0.02, 1)), PoissonGaussian((0.3, 6), (0.005, 0.3))], gray=0.9)),
        (2, Chain([*stars, HotPixels(1e-3, (0.2, 1), chance=0.2)], gray=0.8)),
        (0.5, Chain([create_white(5, 50), FlatMask()], gray=0.5)),
        (1, Chain([Mixture([Blocks(), Print()]), create_white(2, 40, 0.8)], gray=0.5)),
        # Image content that resembles banding or grain, and must be preserved.
        (3, Chain([Stripes(), create_white(2, 50, 0.9)], gray=0.4)),
        (5, Chain([Sharpen(chance=0.8), create_white(0.5, 6, 0.8), Quantize(chance=0.7)], gray=0.75)),
    )


def general(**kwargs: Any) -> Chain:
    """Return white, photon and camera noise in the ratio 9 : 2 : 5. `kwargs` go to `Degradation`."""
    return Chain([Recolor(chance=0.3), _create_common_noise()], **kwargs)


def wide(unusual: float = 0.25, **kwargs: Any) -> Chain:
    """Combine `general` with less common noise and scenes.

    These are coarse grain, enlarged noise, white plus correlated noise, hot pixels, salt and pepper, banding,
    strong JPEG, sub-photon counts, star fields, flat masks, text, line art, block patterns, fences, and
    sharp images with little or no noise.

    Args:
        unusual: The fraction of images that receive them.
        **kwargs: Passed to `Degradation`.

    Returns:
        The layer.

    Raises:
        InputError: If `unusual` is outside 0.01 to 0.99.
    """
    unusual = validate_number("unusual", unusual, 0.01, 0.99)
    return Chain(
        [
            Recolor(chance=0.3),
            create_mixture((1 - unusual, _create_common_noise()), (unusual, _create_unusual_noise())),
        ],
        **kwargs,
    )
