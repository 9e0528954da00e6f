"""The mixtures that the conditioned GWNet presets learn from."""

from typing import Any

from tfwave.noise.arguments import validate_number
from tfwave.noise.base import Degradation
from tfwave.noise.buffered_random import BufferedChain
from tfwave.noise.camera_pipeline import BayerMosaic, CameraPipeline, ChromaBlotches, SensorClipping
from tfwave.noise.composite import Chain, Mixture
from tfwave.noise.correlated import Camera, Grain
from tfwave.noise.detectors import Digitize, Photomultiplier, PseudoColor, ReadoutDefects
from tfwave.noise.graphics import Blocks, Labels, Print
from tfwave.noise.jpeg import JPEG
from tfwave.noise.mixtures import create_mixture
from tfwave.noise.optics import Blur, Linearize, Wings
from tfwave.noise.postprocessing import BrightRegion, ModulateNoise, Posterize, RaiseContrast, Screenshot
from tfwave.noise.scenes import Fluorescence, Recolor, Sharpen, Soften, Stars, Stripes
from tfwave.noise.sensor import Banding, Gaussian, HotPixels, Quantize, SaltAndPepper
from tfwave.noise.stacks import Animate, SelectWindow
from tfwave.noise.textures import Clutter, RandomTexture, SelectDetail, Splice
from tfwave.noise.transforms import Enlarge, FlatMask


def _create_white(low: float, high: float, chance: float = 1) -> Gaussian:
    return Gaussian((low, high), logarithmic=True, chance=chance)


def _create_softening(chance: float) -> Chain:
    return Chain([Enlarge(chance=0.5), Soften()], chance=chance)


def _create_stars() -> Chain:
    crowded = Stars(brightest=(0.2, 30), width=(0.5, 2.5))
    bright = Stars(density=(1e-4, 3e-3), brightest=(3, 600), faintest=(0.03, 0.3), width=(0.42, 2.5))
    return Chain([Mixture([crowded, bright]), Wings(chance=0.6)])


def _create_photons(**kwargs: Any) -> Mixture:
    return create_mixture(
        (1, Photomultiplier((0.05, 6), **kwargs)), (4, Photomultiplier((5, 3000), **kwargs))
    )


def _create_augmentation() -> Chain:
    return Chain([SelectDetail(chance=0.5), Splice(chance=0.3), Recolor(chance=0.25)])


def _list_components() -> list[tuple[float, float, list[Degradation]]]:
    """Return each component's weight for color images, its weight for gray images, and its layers."""
    levels = create_mixture((6, Gaussian((10, 56), uneven=0.05)), (1, _create_white(2, 90)))
    white = [Sharpen(chance=0.06), Stripes(chance=0.07), levels, ModulateNoise(chance=0.05)]
    editing = [ModulateNoise(chance=0.25), Enlarge(1.5, chance=0.1), RaiseContrast(chance=0.2)]
    sensor = [_create_softening(0.8), CameraPipeline(), *editing]
    grain = create_mixture(
        (3, Grain((3, 22), (0.9, 2.6), colored=0.4)), (2, Grain((3, 25), (0.3, 1), colored=0.3))
    )
    grainy = [_create_softening(0.75), grain, _create_white(1, 8, 0.25), ModulateNoise(chance=0.5)]
    blotchy = [Blur((0, 1.5)), ChromaBlotches(), Grain((0.7, 8), (0.1, 0.8))]
    textures = create_mixture(
        (3, Sharpen(chance=0.6)), (3, SelectDetail(6)), (2, Clutter()), (2, Blur((0.4, 1.2)))
    )
    textured = [textures, Sharpen(chance=0.1), RandomTexture(chance=0.3)]
    clean = [*textured, _create_white(0.1, 10, 0.65), Quantize(chance=0.5), JPEG((80, 98), chance=0.08)]
    fluorescence = create_mixture((6, Fluorescence((1e-3, 0.4))), (1, Fluorescence(0)), (2, Linearize()))
    specimen = [fluorescence, Blur((1, 5), chance=0.25)]
    photons = [*specimen, _create_photons(), ReadoutDefects(), Digitize(chance=0.4)]
    sky_noise = create_mixture((4, Photomultiplier((50, 3000), excess=0.1)), (1, _create_white(0.5, 10)))
    defects = create_mixture(
        (2, HotPixels((5e-4, 0.02), (0.25, 1), dead=(0, 0.4), colored=0.4)),
        (1.2, SaltAndPepper((0.005, 0.15), colored=0.4)),
        (5, Banding((2, 12), "either")),
    )
    enlargement = Mixture([Enlarge(2, "nearest"), Enlarge(3, "nearest"), Enlarge(2), Enlarge(1.5)])
    stored = create_mixture((2, JPEG((8, 70), subsampled=0.8, aligned=False)), (1, Posterize()))
    graphics = create_mixture((2, Blocks()), (4, Print()), (1.5, Labels()), (1, Blur((8, 60))))
    masks = create_mixture((2, FlatMask()), (1, Screenshot()))
    return [
        (46, 46, [*white, Quantize(chance=0.15)]),
        (12, 5, [*sensor, JPEG((70, 99), subsampled=0.6, aligned=False, chance=0.45), Quantize()]),
        (13, 2, [_create_softening(0.95), Camera()]),
        (3.5, 6, [*grainy, JPEG((70, 99), aligned=False, chance=0.25), Quantize(chance=0.6)]),
        (2, 0, [*blotchy, Quantize(chance=0.7)]),
        (8, 10, clean),
        (3.5, 18, photons),
        # Weak noise on a smooth scene resembles a clean image's own grain, and must be removed.
        (1, 3, [Blur((1.5, 5)), _create_white(0.7, 12), ModulateNoise(chance=0.3), Quantize(chance=0.7)]),
        (3, 0, [PseudoColor(), JPEG((80, 98), chance=0.15)]),
        (1, 5, [_create_stars(), sky_noise, ReadoutDefects(0.05, 0.2)]),
        (4, 7, [_create_softening(0.75), _create_white(2, 18, 0.9), defects]),
        (2, 1.5, [_create_softening(0.4), _create_white(4, 35), enlargement]),
        (2.5, 1.5, [_create_softening(0.3), _create_white(1, 20, 0.7), stored]),
        (2.5, 2.5, [_create_white(4, 50), Quantize(chance=0.3), masks]),
        (2.5, 3, [graphics, _create_white(2, 40, 0.55), Quantize(chance=0.6)]),
        # Periodic structure resembles banding, and must stay.
        (1, 1, [Stripes(), _create_white(2, 50, 0.9)]),
        (0.4, 0.8, [_create_white(2, 30), ModulateNoise(), BrightRegion()]),
    ]


def blind(monochrome: float = 0.04, **kwargs: Any) -> Chain:
    """Create the mixture of every kind of noise that the color and gray GWNets remove.

    Args:
        monochrome: The weight of the mixture for gray images against the one for color images. In a color
            batch its images have three equal channels. Use 1 for a gray network.

    Returns:
        The layer.
    """
    monochrome, parts = validate_number("monochrome", monochrome, 0, 1), []
    for color_weight, gray_weight, layers in _list_components():
        if weight := (1 - monochrome) * color_weight + monochrome * gray_weight:
            parts.append((weight, Chain(layers, gray=monochrome * gray_weight / weight)))
    return BufferedChain([_create_augmentation(), create_mixture(*parts)], **kwargs)


def blind_stack(**kwargs: Any) -> Chain:
    """Create the mixture for the five-frame GWNet.

    Returns:
        A layer whose noisy batch has five frames as channels, and whose clean batch is the center frame.
    """
    microscope = create_mixture((6, Fluorescence((1e-3, 0.4))), (1, Fluorescence(0)), (0.6, _create_stars()))
    camera = create_mixture(
        (14, Gaussian((8, 56))),
        (3, _create_white(1.5, 70)),
        (2, Grain((2, 25), (0.3, 1.5), colored=1)),
        (2, Chain([_create_white(0.2, 3, 0.6), Quantize(chance=0.6)])),
    )
    detector = create_mixture((5, _create_photons()), (1, _create_white(2, 50)))
    components = create_mixture(
        (
            1,
            Chain(
                [Blur(chance=0.15), Animate(), camera, ModulateNoise(chance=0.1), ReadoutDefects(0.04, 0.03)]
            ),
        ),
        (1, Chain([microscope, Blur((0.5, 3), chance=0.3), Animate(), detector, ReadoutDefects()])),
    )
    return BufferedChain([_create_augmentation(), components, Digitize(chance=0.2), SelectWindow()], **kwargs)


def blind_bayer(**kwargs: Any) -> Chain:
    """Create the mixture for the Bayer GWNet.

    Returns:
        A layer that takes RGB batches of even size. Its outputs are packed as R, G, G, B at half size.
    """
    scenes = create_mixture((8, Sharpen(chance=0.1)), (6, _create_softening(1)), (1, _create_stars()))
    noise = create_mixture(
        (6, Photomultiplier((8, 1500), excess=0, crosstalk=0)),
        (3, Photomultiplier((500, 50_000), excess=0, crosstalk=0)),
        (1.5, _create_white(0.5, 25)),
    )
    defects = [ReadoutDefects(0.2, 0.12), SensorClipping()]
    return BufferedChain([_create_augmentation(), scenes, BayerMosaic(), noise, *defects], **kwargs)
