"""A client of TensorFlow Serving, and a local server that implements its API.

Names load on first use, so the client does not import the server.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
