"""The files of a run. Each is written atomically, so an interruption leaves the last valid state."""

import json
import tomllib
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tomli_w

from tfwave import presets
from tfwave.atomic import open_atomic, write_atomic
from tfwave.errors import InputError
from tfwave.models.loading import serialize_model
from tfwave.training.recipe import Recipe, TomlTable

# One validation: its step, loss, learning rate, PSNR, and the throughput since the previous one.
HistoryEntry = dict[str, float]


class RunDirectory:
    """Reads and writes the files of the run in the directory `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_path = path / "model.keras"
        self.checkpoint_path = path / "checkpoint.npz"
        self.identity_path = path / "run.json"
        self.recipe_path = path / "resolved-recipe.toml"
        self.tensorboard_path = path / "tensorboard"
        self._identity_json = b""
        self._architecture: TomlTable = {}

    @property
    def has_results(self) -> bool:
        """Whether the directory has a checkpoint or a finished model."""
        return self.model_path.exists() or self.checkpoint_path.exists()

    def check_same_run(self, identity: TomlTable, recipe: Recipe) -> None:
        """Reject a directory that contains a run with another recipe or other images.

        Args:
            identity: The new run's recipe keys and file digests.
            recipe: The new run's recipe.

        Raises:
            InputError: If `identity` differs from run.json. The message names the keys.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is not a directory")
        if not self.has_results:
            return
        try:
            old, new = (
                dict(flatten_table(json.loads(self.identity_path.read_bytes()))),
                dict(flatten_table(identity)),
            )
        except FileNotFoundError, ValueError:
            raise InputError(
                f"{self.path} contains a model of unknown origin: choose another directory"
            ) from None
        changes = [
            f"{key[7:]} changed" if key.startswith("sha256.") else f"{key} was {old.get(key, 'not set')}"
            for key in sorted((old.keys() | new.keys()) - self._get_unchanged_preset_keys(recipe))
            if old.get(key) != new.get(key)
        ]
        if changes:
            raise InputError(
                f"{self.path} contains another run ({'; '.join(changes)}): "
                f"to resume it, repeat its command or use the recipe {self.recipe_path}; "
                "otherwise choose another directory"
            )

    def _get_unchanged_preset_keys(self, recipe: Recipe) -> set[str]:
        """Return the digest keys to ignore. Presets compare by name, as an upgrade changes their weights."""
        stored_recipe = (
            tomllib.loads(self.recipe_path.read_text("utf-8")) if self.recipe_path.exists() else {}
        )
        return {
            f"sha256.the {role} model"
            for role in ("start", "teacher")
            if (preset := presets.find_preset(getattr(recipe, role)))
            and preset is presets.find_preset(stored_recipe.get(role))
        }

    def start_run(
        self, identity: TomlTable, recipe: Recipe, architecture: TomlTable, description: str
    ) -> None:
        """Claim the directory, and record the run.

        Args:
            identity: Written to run.json.
            recipe: Written to resolved-recipe.toml.
            architecture: The network as a recipe's `model` table. Each checkpoint stores it.
            description: The comment at the top of resolved-recipe.toml.
        """
        self._architecture = architecture
        self._identity_json = json.dumps(identity, indent=1).encode()
        self.write_file(self.identity_path.name, self._identity_json)
        self.write_file(
            self.recipe_path.name, f"# {description}\n{tomli_w.dumps(recipe.to_table())}".encode()
        )

    def _check_ownership(self) -> None:
        if self.identity_path.read_bytes() != self._identity_json:
            raise InputError(f"another run has started in {self.path}: give each its own directory")

    def write_file(self, name: str, content: bytes) -> None:
        """Atomically write `content` to the file `name` in this directory."""
        write_atomic(self.path / name, content)

    def save_checkpoint(self, variables: Sequence[keras.Variable], history: list[HistoryEntry]) -> None:
        """Save `variables` by position, together with `history`.

        Raises:
            InputError: If another run has started in this directory.
        """
        self._check_ownership()
        with open_atomic(self.checkpoint_path) as file:
            arrays = (variable.numpy() for variable in variables)
            np.savez(file, *arrays, history=json.dumps(history), architecture=json.dumps(self._architecture))

    @contextmanager
    def _open_checkpoint(self) -> Iterator[Any]:
        try:
            with np.load(self.checkpoint_path) as arrays:
                yield arrays
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            message = f"{self.checkpoint_path} is corrupt; delete it to start again ({error})"
            raise InputError(message) from error

    def read_architecture(self) -> TomlTable | None:
        """Return the checkpoint's `model` table, or None if a version before 0.3.0 wrote it.

        Raises:
            InputError: If the checkpoint is corrupt.
        """
        with self._open_checkpoint() as arrays:
            return json.loads(str(arrays.get("architecture", "null")))

    def restore_checkpoint(self, variables: Sequence[keras.Variable]) -> list[HistoryEntry]:
        """Load the checkpoint, if there is one.

        Args:
            variables: Assigned in the order in which they were saved.

        Returns:
            The history up to the checkpoint, or an empty list.

        Raises:
            InputError: If the checkpoint is corrupt.
        """
        if not self.checkpoint_path.exists():
            return []
        with self._open_checkpoint() as arrays:
            for index, variable in enumerate(variables):
                variable.assign(arrays[f"arr_{index}"])
            return json.loads(str(arrays["history"]))

    def finish_run(self, network: keras.Model) -> None:
        """Save `network` as model.keras, and delete the checkpoint.

        Raises:
            InputError: If another run has started in this directory.
        """
        self._check_ownership()
        self.write_file(self.model_path.name, serialize_model(network))
        self.checkpoint_path.unlink(missing_ok=True)


def flatten_table(table: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key, after `prefix`, and the JSON text of each value in the nested `table`."""
    if isinstance(table, dict):
        for key, value in table.items():
            yield from flatten_table(value, f"{prefix}{key}.")
    else:
        # 25 and 25.0 are the same value.
        yield (
            prefix[:-1],
            json.dumps(json.loads(json.dumps(table), parse_float=_parse_number), sort_keys=True),
        )


def _parse_number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value
