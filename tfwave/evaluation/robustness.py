"""The robustness suite: noise and content unlike the benchmarks', one image per case."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfwave import presets
from tfwave.evaluation import synthetic_images
from tfwave.evaluation.methods import ModelSpec, load_methods
from tfwave.metrics import psnr

NOTE = (
    f"One {synthetic_images.IMAGE_SIZE} x {synthetic_images.IMAGE_SIZE} image per case; the input is "
    "not clipped and sigma is not given. "
    "Star fields are scored after a square root, which stabilizes the variance of photon noise."
)


@dataclass(frozen=True)
class Case:
    """A degraded image, its reference, and the scoring options.

    Attributes:
        region: The pixels that are scored, or None for all.
        square_root: Whether to score square roots, so that bright stars' photon noise does not dominate.
    """

    name: str
    noisy: np.ndarray
    clean: np.ndarray
    region: np.ndarray | None = None
    square_root: bool = False

    def compute_psnr(self, image: np.ndarray) -> float:
        """Return the PSNR of `image` against `clean`, over `region`."""
        pair = self._select_region(self.clean), self._select_region(image)
        return psnr(*(np.sqrt(pixels.clip(0)) if self.square_root else pixels for pixels in pair))

    def compute_flux_ratio(self, image: np.ndarray) -> float:
        """Return the mean of `image` divided by that of `clean`, over `region`."""
        return float(
            self._select_region(image).mean(dtype=float) / self._select_region(self.clean).mean(dtype=float)
        )

    def _select_region(self, image: np.ndarray) -> np.ndarray:
        return image if self.region is None else image[self.region]


@dataclass(frozen=True)
class RobustnessResult:
    """One model's scores on one case. `light` is the output's mean divided by the reference's."""

    case: str
    model: str
    input_psnr: float
    psnr: float
    light: float
    seed: int
    mode: str | None = None
    weights: dict[str, int] = field(default_factory=dict)


def generate_cases(seed: int = 0) -> Iterator[Case]:
    """Yield the suite's cases, with noise from `tfwave.noise` and `seed`. Sigmas are on the 0..255 scale."""
    from tfwave import noise

    def create_case(name: str, image: np.ndarray, *layers: noise.Degradation, **scoring: Any) -> Case:
        batch = image[None].astype(np.float32)
        noisy, clean = noise.Chain(layers).pair(batch, seed) if layers else (batch, batch)
        return Case(name, np.array(noisy[0]), np.array(clean[0]), **scoring)

    gray, color, white = (
        synthetic_images.load_blurred_photograph(),
        synthetic_images.load_blurred_photograph(color=True),
        noise.Gaussian(5),
    )
    yield create_case("Coarse grain: sigma 10, 2 px", gray, noise.Grain(10, 2))
    yield create_case("Gray grain on color: sigma 10, 1 px", color, noise.Grain(10, 1))
    yield create_case("Enlarged 2x: sigma 15", color, noise.Gaussian(15), noise.Enlarge(2))
    yield create_case("White 5 + correlated 10, 1.5 px", color, white, noise.Grain(10, 1.5, colored=1))
    yield create_case("White 5 + 0.2% hot by 0.6", gray, white, noise.HotPixels(0.002, 0.6))
    yield create_case("Salt and pepper: 5%", gray, noise.SaltAndPepper(0.05))
    yield create_case("White 5 + row banding 5", gray, white, noise.Banding(5, "rows"))
    yield create_case("White 5 + column banding 5", gray, white, noise.Banding(5, "columns"))
    yield create_case("JPEG: quality 10", color, noise.JPEG(10))
    yield create_case("Under one photon: 0.4 a pixel", gray, noise.PoissonGaussian(0.4 / gray.mean()))

    photons = noise.PoissonGaussian(synthetic_images.STAR_PHOTONS)
    spots = synthetic_images.draw_star_field(200, min_peak=10, max_peak=50, width=0.7)
    spot_region = spots[..., 0] * synthetic_images.STAR_PHOTONS > synthetic_images.SKY_PHOTONS + np.sqrt(
        synthetic_images.SKY_PHOTONS
    )
    yield create_case(
        "On point sources: 10 to 50 sigma, 0.7 px", spots, photons, region=spot_region, square_root=True
    )
    crowded_field = synthetic_images.draw_star_field(1500, min_peak=3, max_peak=10_000, width=1.3)
    yield create_case("Crowded stars: 3 to 10,000 sigma", crowded_field, photons, square_root=True)

    masked, edge = create_case("", gray, noise.Gaussian(25)), synthetic_images.IMAGE_SIZE // 2
    masked.noisy[:, edge:] = masked.clean[:, edge:] = 1
    border_region = np.zeros(gray.shape[:2], bool)
    border_region[:, edge - 16 : edge] = True
    yield Case("16 px beside a white mask: sigma 25", masked.noisy, masked.clean, border_region)

    yield create_case("Clean text", synthetic_images.draw_text())
    yield create_case("Clean line art", synthetic_images.draw_line_art())
    yield create_case("Clean checkerboards: 1 to 8 px", synthetic_images.draw_checkerboards())


def evaluate_robustness(
    models: Iterable[ModelSpec] | ModelSpec = presets.DEFAULT,
    *,
    seed: int = 0,
    precision: str = "auto",
    safeguards: bool | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[RobustnessResult]:
    """Score every model on every case of the robustness suite.

    Args:
        models: As in `evaluate`.
        seed: The seed of the noise.
        precision: "auto", "float32" or "bfloat16", for networks.
        safeguards: As in `evaluate`.
        progress: Called with the completed and the total image count.

    Returns:
        One result per combination, ordered by case, then model.

    Raises:
        InputError: If a model cannot be loaded.
    """
    methods, suite, results = load_methods(models, precision, safeguards), list(generate_cases(seed)), []
    for case in suite:
        for method in methods:
            output = method.denoise(case.noisy, None)
            scores = case.compute_psnr(case.noisy), case.compute_psnr(output), case.compute_flux_ratio(output)
            results.append(
                RobustnessResult(
                    case.name, method.name, *scores, seed, method.mode, method.compute_checksums((1, 3))
                )
            )
            if progress:
                progress(len(results), len(suite) * len(methods))
    return results
