"""Copying an image through its reader and a writer, for tests that check notes or writer options."""

from tfwave.images import open_image
from tfwave.images.conversion import convert_reader, write_frames
from tfwave.images.formats import find_format_by_suffix
from tfwave.images.options import WriteOptions


def rewrite_with_notes(path, suffix=None, **options):
    """Rewrite `path` in the format of `suffix`, and return the output path and the notes."""
    output_path = path.with_name(f"rewritten{suffix or path.suffix}")
    target = find_format_by_suffix(output_path)
    with open_image(path) as reader, output_path.open("w+b") as file:
        source = convert_reader(reader, target)
        write_frames(file, output_path.name, source, target, source.frames(), WriteOptions(**options))
        return output_path, source.notes
