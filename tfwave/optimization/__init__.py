"""The losses, schedules and optimizers that a compiled model stores. `tfwave.training` exports them.

They are below `tfwave.models`, so that importing it can register them with Keras.
"""

from tfwave.optimization import loss_scale, losses, muon, schedules

__all__ = ["loss_scale", "losses", "muon", "schedules"]
