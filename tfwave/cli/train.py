"""`tfwave train`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise typer.BadParameter(f"{text!r} is not KEY=VALUE", param_hint="--set")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # `value` is not valid TOML; treat it as a string.
        return key, value


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE_OR_TOML",
            help="A TOML file, or a name: gwnet-fast, gwnet-base, mwdcnn, mwdcnn-blind, mwdcnn-real, "
            "mwrdcnn, adapt-pairs, adapt-noisy, and more in docs/training.md.",
        ),
    ],
    data: Annotated[
        Path, typer.Option(help="The image directory: clean, noisy or pairs, according to the recipe.")
    ],
    out: Annotated[Path, typer.Option(help="The run directory, where model.keras is written.")],
    steps: Annotated[
        int | None, typer.Option(min=1, help="The step count. The learning rate schedule scales to it.")
    ] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="The global batch size, over all devices.")] = None,
    patch: Annotated[int | None, typer.Option(min=8, help="The patch size, in pixels.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this preset or file.")
    ] = None,
    clean: Annotated[
        Path | None, typer.Option(help="The clean counterparts of the images in --data.")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(help="Validation images, instead of a held-out subset.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a recipe key, as in noise.sigma=50."),
    ] = None,
) -> None:
    """Train a network, or adapt one to your own images. Run it again to resume.

    Example: tfwave train gwnet-fast --data photos --out run --steps 1000 --batch 8 --patch 64
    """
    options = {"steps": steps, "batch": batch, "patch": patch, "start": start}
    overrides = dict(map(_parse_override, settings or [])) | {
        k: v for k, v in options.items() if v is not None
    }

    from tfwave import training

    print(
        training.train(training.load_recipe(recipe, overrides), data, out, clean=clean, validation=validation)
    )
