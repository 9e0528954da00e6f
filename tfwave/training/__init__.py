"""Recipes, losses, optimizers and devices for training with Keras's `fit`, on TensorFlow or JAX."""

from tfwave.optimization.losses import MSE, BlindLoss, Charbonnier, LogMSE, PearsonMSE
from tfwave.optimization.muon import Muon
from tfwave.optimization.schedules import Schedule
from tfwave.training.distribution import TensorFlowDevices
from tfwave.training.recipe import RECIPES, Recipe, load_recipe
from tfwave.training.trainer import train
from tfwave.training.workarounds import prepare_model, prepare_optimizer

__all__ = [
    "MSE",
    "RECIPES",
    "BlindLoss",
    "Charbonnier",
    "LogMSE",
    "Muon",
    "PearsonMSE",
    "Recipe",
    "Schedule",
    "TensorFlowDevices",
    "load_recipe",
    "prepare_model",
    "prepare_optimizer",
    "train",
]
