"""What is needed to resume the runs of 0.1.0 and 0.2.0, whose presets and recipes have changed since."""

from pathlib import Path

from tfwave.training.recipe import RECIPES, Recipe, load_recipe
from tfwave.training.run_directory import RunDirectory, flatten_table

# Their checkpoints do not record the architecture.
LEGACY_ARCHITECTURES = {
    "gwnet-fast": {"name": "GWNet", "widths": [48, 64, 96], "depths": [1, 2, 4]},
    "gwnet-base": {"name": "GWNet", "widths": [96, 128, 192], "depths": [2, 3, 5]},
}
LEGACY_RECIPES = sorted((Path(__file__).with_name("recipes") / "0.2.0").glob("*.toml"))


def migrate_recipe(recipe: Recipe, directory: RunDirectory) -> Recipe:
    """Select the recipe with which to continue a run.

    Args:
        recipe: The requested recipe.
        directory: The run directory.

    Returns:
        The recipe stored in `directory` if it differs from `recipe` only by the changes to one built-in
        recipe since 0.2.0, so that the same command made both. Otherwise `recipe`.
    """
    if not (directory.recipe_path.exists() and directory.has_results):
        return recipe
    stored = load_recipe(directory.recipe_path)
    changes = _compare_recipes(stored, recipe)
    for path in LEGACY_RECIPES:
        if changes and changes <= _compare_recipes(load_recipe(path), load_recipe(RECIPES[path.stem])):
            return stored
    return recipe


def _compare_recipes(old: Recipe, new: Recipe) -> set[tuple[str, str | None, str | None]]:
    """Return each dotted key that differs, with its old and new value."""
    before, after = (dict(flatten_table(recipe.to_table())) for recipe in (old, new))
    return {
        (key, before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)
    }
