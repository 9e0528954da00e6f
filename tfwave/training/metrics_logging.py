"""Training metrics as TensorBoard events, a CSV table and a plot. None of it requires TensorFlow."""

import io
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tfwave.training.run_directory import HistoryEntry

COLUMNS = ("step", "loss", "learning_rate", "validation_psnr", "megapixels_a_second")


class TensorBoardWriter:
    """Writes event files to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._writer = EventFileWriter(str(directory))

    def write_entry(self, entry: HistoryEntry, *batches: np.ndarray) -> None:
        """Write the scalars of `entry`, and an image with one row of samples from each of `batches`."""
        stride = max(len(batches[0]) // 8, 1)
        grid = np.vstack([np.hstack(list(batch[::stride])) for batch in batches])
        file, grid_image = (
            io.BytesIO(),
            Image.fromarray(np.rint(grid.clip(0, 1) * 255).astype("u1").squeeze()),
        )
        grid_image.save(file, "PNG", compress_level=1)
        image = Summary.Image(
            height=grid_image.height, width=grid_image.width, encoded_image_string=file.getvalue()
        )
        values = [Summary.Value(tag=name, simple_value=entry[name]) for name in COLUMNS[1:] if name in entry]
        summary = Summary(value=[*values, Summary.Value(tag="noisy_denoised_target", image=image)])
        self._writer.add_event(Event(wall_time=time.time(), step=int(entry["step"]), summary=summary))
        self._writer.flush()

    def close(self) -> None:
        """Flush and close the event file."""
        self._writer.close()


def format_history_csv(history: list[HistoryEntry]) -> bytes:
    """Return `history` as CSV with a header row."""
    rows = [[f"{entry[name]:.9g}" if name in entry else "" for name in COLUMNS] for entry in history]
    return "".join(",".join(row) + "\n" for row in [list(COLUMNS), *rows]).encode()


def render_curves_png(history: list[HistoryEntry], validation: str) -> bytes:
    """Return a PNG of the loss, PSNR and learning rate in `history`, captioned with `validation`."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    titles = {
        "loss": "Training loss",
        "validation_psnr": "Validation PSNR, dB",
        "learning_rate": "Learning rate",
    }
    for axes, (name, title) in zip(figure.subplots(1, 3, sharex=True), titles.items(), strict=True):
        entries = [entry for entry in history if name in entry]
        axes.plot([entry["step"] for entry in entries], [entry[name] for entry in entries], ".-")
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
    figure.supxlabel(f"Validated on {validation}", fontsize="small")
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return file.getvalue()
