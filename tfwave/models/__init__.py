"""The networks. Importing this registers them with Keras, so that its `load_model` opens our files."""

from tfwave import noise, optimization  # noqa: F401  Registers what a compiled model or a noise layer stores.
from tfwave.models.baselines import IRCNN, MWCNN, RDN, RED30, DnCNN, FFDNet, MemNet
from tfwave.models.complexity import count_macs
from tfwave.models.gwnet import GWNet
from tfwave.models.loading import clone_with_dtype, load_model, load_network, load_networks
from tfwave.models.mwdcnn import MWDCNN
from tfwave.models.mwrdcnn import MWRDCNN
from tfwave.models.network import Network
from tfwave.models.safeguarded import Safeguarded
from tfwave.models.wrapped import Wrapped, as_network, is_builtin_network

__all__ = [
    "IRCNN",
    "MWCNN",
    "MWDCNN",
    "MWRDCNN",
    "RDN",
    "RED30",
    "DnCNN",
    "FFDNet",
    "GWNet",
    "MemNet",
    "Network",
    "Safeguarded",
    "Wrapped",
    "as_network",
    "clone_with_dtype",
    "count_macs",
    "is_builtin_network",
    "load_model",
    "load_network",
    "load_networks",
]
