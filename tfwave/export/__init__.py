"""Exporting a model, with its safeguards, for runtimes that do not depend on tfwave.

Names load on first use, so the server can read an export's layout without importing the networks.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
