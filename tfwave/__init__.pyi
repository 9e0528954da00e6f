from . import batch as batch
from . import data as data
from . import errors as errors
from . import evaluation as evaluation
from . import export as export
from . import hardware as hardware
from . import images as images
from . import inference as inference
from . import layers as layers
from . import metrics as metrics
from . import models as models
from . import noise as noise
from . import presets as presets
from . import serving as serving
from . import training as training
from .inference import Denoiser as Denoiser
from .inference import denoise as denoise
from .inference import estimate_noise as estimate_noise
from .models import load_model as load_model

__version__: str
