"""The networks that the two papers compare with. They have no pretrained weights."""

from tfwave.models.baselines.dncnn import DnCNN
from tfwave.models.baselines.ffdnet import FFDNet
from tfwave.models.baselines.ircnn import IRCNN
from tfwave.models.baselines.memnet import MemNet
from tfwave.models.baselines.mwcnn import MWCNN
from tfwave.models.baselines.rdn import RDN
from tfwave.models.baselines.red30 import RED30

__all__ = ["IRCNN", "MWCNN", "RDN", "RED30", "DnCNN", "FFDNet", "MemNet"]
