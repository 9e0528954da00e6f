"""The models, benchmarks and noise levels that the results page covers."""

from dataclasses import dataclass
from typing import NamedTuple

from tfwave.evaluation.published import PublishedScore, find_best_score, get_published_scores

MODELS = ("gwnet-fast", "gwnet-base", "mwrdcnn", "mwdcnn")
PROTOCOL, SEED = "standard", 0


class Condition(NamedTuple):
    """A benchmark, in gray or color, at one sigma; None is real noise."""

    benchmark: str
    channels: int
    sigma: int | None

    def get_published_scores(self) -> list[PublishedScore]:
        return get_published_scores(*self)

    def find_best_score(self) -> PublishedScore | None:
        return find_best_score(self.get_published_scores())


@dataclass(frozen=True)
class Group:
    """The conditions of one table. `benchmarks` maps each name to its channel count."""

    title: str
    benchmarks: dict[str, int]
    sigmas: tuple[int | None, ...]

    def list_conditions(self, *names: str) -> list[Condition]:
        """Return the conditions of the benchmarks `names`, or of all benchmarks."""
        return [
            Condition(name, self.benchmarks[name], s)
            for name in names or self.benchmarks
            for s in self.sigmas
        ]


GRAY = Group("Gray", dict.fromkeys(("Set5", "Set12", "Set14", "BSD68", "Urban100"), 1), (15, 25, 50))
COLOR = Group("Color", dict.fromkeys(("CBSD68", "Kodak24", "Urban100"), 3), (15, 25, 35, 50, 75))
REAL = Group("Real noise", {"CC15": 3, "PolyU": 3, "FMD": 1}, (None,))
GROUPS = (GRAY, COLOR, REAL)
CONDITIONS = [condition for group in GROUPS for condition in group.list_conditions()]
TIMED_CONDITION = Condition("Set12", 1, 25)
