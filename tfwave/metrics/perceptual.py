"""LPIPS on TorchMetrics and Inception Score on torch-fidelity. Both download their weights on first use."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

import numpy as np
from scipy import special

from tfwave.errors import InputError, TfwaveError, import_extra
from tfwave.metrics.inputs import as_image, as_pair, require_gray_or_rgb

VGG_REPOSITORY = "timm/vgg16.tv_in1k"


class _PretrainedMetric:
    """A network that either has its published weights or fails to construct.

    Attributes:
        backbone: The name of those weights. Scores from different backbones are not comparable.
    """

    def __init__(self, metric: str, backbone: str, library: str, build: Callable[[ModuleType], Any]) -> None:
        self._metric, self.backbone = metric, backbone
        self._torch, _, module = (
            import_extra(name, "perceptual", metric) for name in ("torch", "torchvision", library)
        )
        try:
            self._network = build(module).eval()
        except (OSError, RuntimeError) as error:
            raise TfwaveError(f"{metric} could not get its weights ({backbone}): {error}") from error

    def _to_rgb_batch(self, image: np.ndarray) -> np.ndarray:
        require_gray_or_rgb(image, self._metric)
        return np.broadcast_to(image, (*image.shape[:2], 3)).transpose(2, 0, 1)[None].clip(0, 1)

    def _run_network(self, *batches: np.ndarray) -> Any:
        with self._torch.no_grad():
            return self._network(*map(self._torch.from_numpy, batches))


class LPIPS(_PretrainedMetric):
    """Learned perceptual distance (Zhang et al., 2018), version 0.1. Lower is better.

    Args:
        network: "alex" for torchvision's AlexNet, or "vgg" for VGG-16 from the Hugging Face Hub.

    Raises:
        InputError: If `network` is neither.
        MissingExtraError: If the `perceptual` extra is not installed.
        TfwaveError: If the weights cannot be downloaded.
    """

    def __init__(self, network: Literal["alex", "vgg"] = "alex") -> None:
        if network not in _LPIPS_NETWORKS:
            raise InputError(f"network must be one of {', '.join(_LPIPS_NETWORKS)}; got {network!r}")
        backbone, self._min_size, build = _LPIPS_NETWORKS[network]
        super().__init__("LPIPS", backbone, "torchmetrics.functional.image.lpips", build)

    def __call__(self, reference: np.ndarray, image: np.ndarray) -> float:
        """Return the distance between two gray or RGB images in 0..1.

        Raises:
            InputError: If their shapes differ, or they are too small for the backbone's strides.
        """
        pair = as_pair(reference, image, "LPIPS", min_size=self._min_size)
        return float(self._run_network(*(2 * self._to_rgb_batch(pixels) - 1 for pixels in pair)))


def _build_vgg_lpips(module: ModuleType) -> Any:
    hub, safetensors = (
        import_extra(name, "perceptual", "LPIPS") for name in ("huggingface_hub", "safetensors")
    )
    path = hub.hf_hub_download(VGG_REPOSITORY, "model.safetensors")
    # TorchMetrics' public classes cannot take another source of backbone weights.
    network = module._LPIPS(net="vgg", pnet_rand=True)
    with safetensors.safe_open(path, "pt") as weights:
        # The parameter "slice2.5.weight" is stored as "features.5.weight".
        network.net.load_state_dict(
            {key: weights.get_tensor(f"features.{key.partition('.')[2]}") for key in network.net.state_dict()}
        )
    return network


# The backbone's name, its minimum input size, and the constructor.
_LPIPS_NETWORKS: dict[str, tuple[str, int, Callable[[ModuleType], Any]]] = {
    "alex": ("torchvision/alexnet", 31, lambda module: module._LPIPS(net="alex")),
    "vgg": (VGG_REPOSITORY, 16, _build_vgg_lpips),
}


class InceptionLogits(_PretrainedMetric):
    """The class logits of the 2015 Inception network, for `inception_score`.

    Raises:
        MissingExtraError: If the `perceptual` extra is not installed.
        TfwaveError: If the weights cannot be downloaded.
    """

    def __init__(self) -> None:
        super().__init__(
            "Inception Score",
            "torch-fidelity/inception-2015-12-05",
            "torch_fidelity.feature_extractor_inceptionv3",
            lambda module: module.FeatureExtractorInceptionV3("inception-v3-compat", ["logits_unbiased"]),
        )

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return the 1,008 logits of a gray or RGB image in 0..1."""
        (logits,) = self._run_network(np.rint(255 * self._to_rgb_batch(as_image(image))).astype(np.uint8))
        return logits[0].numpy()


def inception_score(logits: np.ndarray) -> float:
    """Compute the Inception Score (Salimans et al., 2016) of a dataset, in one split.

    Args:
        logits: Images x classes, from `InceptionLogits`.

    Returns:
        The score, from 1 to the class count.
    """
    probabilities = special.softmax(np.asarray(logits, np.float64), axis=1)
    return float(np.exp(special.rel_entr(probabilities, probabilities.mean(axis=0)).sum(axis=1).mean()))
