from .exporter import FORMATS as FORMATS
from .exporter import export_model as export_model
