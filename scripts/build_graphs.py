"""Regenerates the GWNet presets' OpenVINO graphs: python scripts/build_graphs.py

The graphs hold no weights. Run this after a change to GWNet's code or to a preset's arguments.
"""

from tfwave.inference.runtimes.prebuilt_graphs import write_graphs
from tfwave.presets import PRESETS, NetworkKind, find_preset

if __name__ == "__main__":
    for preset in PRESETS.values():
        for kind in NetworkKind:
            if preset.architecture == "GWNet" and find_preset(preset.name, kind) is preset:
                write_graphs(preset, kind)
