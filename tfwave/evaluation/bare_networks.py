"""Running a network without safeguards, as its paper does."""

import numpy as np

from tfwave.inference import Engine
from tfwave.safeguards import NUMPY
from tfwave.safeguards.noise_blocks import sample_noise_blocks
from tfwave.tiling import plan_tiles

# Every image of the standard benchmarks fits in one tile of this size.
TILE_SIZE = 1024


def run_bare_network(engine: Engine, noisy: np.ndarray) -> np.ndarray:
    """Apply the layers of `engine`'s network, with no scaling, masking or mean correction.

    Args:
        engine: Runs the network.
        noisy: A float32 image, height x width x (1 or 3).

    Returns:
        The network's unclipped output. Only an image larger than `TILE_SIZE` squared is tiled.
    """
    height, width, _ = noisy.shape
    spec = engine.get_spec(noisy.shape[-1])
    assert spec is not None
    halo, multiple = spec.tiling.halo, spec.tiling.size_multiple
    padded = np.pad(noisy, [(0, -height % multiple), (0, -width % multiple), (0, 0)], "symmetric")[None]
    if spec.conditioned:
        context = engine.estimate_profile(sample_noise_blocks(NUMPY, padded), np.ones(1, np.float32))
    else:
        context = noisy[None].mean((1, 2), np.float64).astype(np.float32)
    output = np.empty_like(padded)
    for rows, columns in plan_tiles(padded.shape[1], padded.shape[2], TILE_SIZE, halo, multiple):
        tile = engine.run(np.ascontiguousarray(padded[:, rows.read, columns.read]), context)
        output[:, rows.core, columns.core] = tile[:, rows.core_in_tile, columns.core_in_tile]
    return output[0, :height, :width]
