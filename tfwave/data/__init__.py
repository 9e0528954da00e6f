"""Training patches from directories of clean images, noisy/clean pairs, or noisy images only."""

from tfwave.data.patch_dataset import neighbor_patches, noisy_patches, paired_patches

__all__ = ["neighbor_patches", "noisy_patches", "paired_patches"]
