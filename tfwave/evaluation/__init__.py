"""Benchmark evaluation of denoisers under the papers' protocols."""

from tfwave.evaluation.datasets import Dataset
from tfwave.evaluation.evaluator import evaluate
from tfwave.evaluation.methods import Method
from tfwave.evaluation.protocols import PROTOCOLS
from tfwave.evaluation.results import ImageScore, Result
from tfwave.evaluation.robustness import RobustnessResult, evaluate_robustness

__all__ = [
    "PROTOCOLS",
    "Dataset",
    "ImageScore",
    "Method",
    "Result",
    "RobustnessResult",
    "evaluate",
    "evaluate_robustness",
]
