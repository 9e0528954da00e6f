"""Replace saved_models/ with a new export of the default model: python scripts/refresh_saved_model.py"""

import shutil
from pathlib import Path

from tfwave import presets
from tfwave.export import export_model

BASE_PATH = Path(__file__).parents[1] / "saved_models" / presets.DEFAULT


def main() -> None:
    exported, target = export_model(presets.DEFAULT, BASE_PATH), BASE_PATH / "1"
    if exported != target:
        shutil.rmtree(target, ignore_errors=True)
        exported.rename(target)
    print(target)


if __name__ == "__main__":
    main()
