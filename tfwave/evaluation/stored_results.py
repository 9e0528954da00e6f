"""The presets' measured scores and speed, from results.json.

Every record has `weights`, the CRC-32 of each preset file that produced it. A record whose weights are not
the installed ones is stale, and is never returned.
"""

import functools
import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfwave.atomic import write_atomic
from tfwave.presets import PRESETS, find_preset

RESULTS_PATH = Path(__file__).with_name("results.json")
# The columns of `tfwave models` and of the README: benchmark, channels and sigma.
HEADLINE_BENCHMARKS = (
    ("Set12", 1, 25),
    ("CBSD68", 3, 25),
    ("CC15", 3, None),
    ("PolyU", 3, None),
    ("FMD", 1, None),
)

type Record = dict[str, Any]

# The fields that identify a record in each section of the file.
_KEY_FIELDS = {
    "scores": ("preset", "benchmark", "channels", "sigma"),
    "robustness": ("model", "case"),
    "timing": ("model",),
    "figures": ("name",),
    "benchmarks": ("name",),
}


def compute_weights_checksums(
    models: Iterable[str], channel_counts: Iterable[int] = (1, 3)
) -> dict[str, int]:
    """Identify the weights that presets or families use.

    Args:
        models: Their names. Other names, such as "nlm", are ignored.
        channel_counts: The input channel counts, which select a family's members.

    Returns:
        The CRC-32 of each weights file, by the name of its preset.
    """
    presets = [find_preset(model, channels) for model in models for channels in tuple(channel_counts)]
    return {preset.name: _compute_checksum(preset.weights) for preset in presets if preset}


def _compute_checksum(path: Path) -> int:
    return _read_checksum(path, path.stat().st_mtime_ns)


@functools.cache
def _read_checksum(path: Path, modified_ns: int) -> int:
    return zlib.crc32(path.read_bytes())


def is_current(weights: Mapping[str, int]) -> bool:
    """Return True if every checksum in `weights` is that of the installed preset of its name."""
    return all(
        name in PRESETS and _compute_checksum(PRESETS[name].weights) == crc for name, crc in weights.items()
    )


class StoredResults:
    """The records of a results file.

    Args:
        path: The file. If it is missing, there are no records.
    """

    def __init__(self, path: Path = RESULTS_PATH) -> None:
        self._path = path
        self._load()

    def _load(self) -> None:
        content = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self._sections = {
            section: {tuple(record[field] for field in fields): record for record in content.get(section, [])}
            for section, fields in _KEY_FIELDS.items()
        }

    def get_records(self, section: str) -> list[Record]:
        """Return the current records of `section`, in the order in which they were first added."""
        return [record for record in self._sections[section].values() if is_current(record["weights"])]

    def find_record(self, section: str, *key: object) -> Record | None:
        """Return the current record of `section` with this `key`, or None."""
        record = self._sections[section].get(key)
        return record if record and is_current(record["weights"]) else None

    def find_score(self, model: str, benchmark: str, channels: int, sigma: float | None) -> Record | None:
        """Return the current score of the preset that `model` uses for `channels`, or None."""
        preset = find_preset(model, channels)
        return self.find_record("scores", preset.name, benchmark, channels, sigma) if preset else None

    def add_records(self, section: str, records: Iterable[Record]) -> None:
        """Add `records` to `section`, replacing those with the same keys, and write the file."""
        self._load()  # Another script may have added records since.
        for record in records:
            self._sections[section][tuple(record[field] for field in _KEY_FIELDS[section])] = record
        # One record per line keeps diffs readable.
        sections = (
            f'"{name}": [\n'
            + ",\n".join(json.dumps(item, allow_nan=False) for item in items.values())
            + "\n]"
            for name, items in self._sections.items()
        )
        write_atomic(self._path, ("{\n" + ",\n".join(sections) + "\n}\n").encode())
