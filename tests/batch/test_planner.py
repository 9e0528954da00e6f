import json
import os
import shutil
from pathlib import Path

import pytest

from tfwave import batch
from tfwave.batch.provenance import SCHEMA_VERSION, _get_sidecar_path
from tfwave.errors import InputError


def get_statuses(results):
    return [result.status for result in results]


def test_plan_writes_next_to_inputs_and_ignores_outputs_on_rerun(write_images, run_batch, read_levels):
    write_images("in/a.jpg", "in/a.png", "in/sub/B.PNG")
    assert get_statuses(run_batch("in")) == ["denoised"] * 3
    assert get_statuses(run_batch("in")) == ["skipped"] * 3
    assert get_statuses(run_batch(*Path("in").glob("*.png"))) == ["skipped"]
    assert get_statuses(run_batch("in", overwrite=True)) == ["denoised"] * 3
    expected = {name: level for name, level in read_levels().items() if level != 200}
    assert expected == {"in/a.denoised.jpg": 100, "in/a.denoised.png": 100, "in/sub/B.denoised.PNG": 100}


@pytest.mark.parametrize(
    ("inputs", "output", "expected"),
    [
        (["x"], "out", {"out/a.png", "out/sub/b.png"}),
        (["x", "y"], "out", {"out/x/a.png", "out/x/sub/b.png", "out/y/a.png"}),
        (["x/a.png", "x/sub/b.png"], "out", {"out/a.png", "out/b.png"}),
        (["x/a.png"], "out", {"out/a.png"}),
        (["x/a.png"], "out.new/", {"out.new/a.png"}),
        (["x/a.png"], "new/b.TIF", {"new/b.TIF"}),
        (["x/a.png", "x/../x/a.png", "x"], None, {"x/a.denoised.png", "x/sub/b.denoised.png"}),
    ],
)
def test_plan_selects_output_paths(write_images, run_batch, read_levels, inputs, output, expected):
    write_images("x/a.png", "x/sub/b.png", "y/a.png")
    assert get_statuses(run_batch(*inputs, output=output)) == ["denoised"] * len(expected)
    assert {name for name, level in read_levels().items() if level == 100} == expected


@pytest.mark.parametrize(
    ("inputs", "output"),
    [(["a.png"], "b.xyz"), (["a.png", "b.png"], "c.png"), (["."], "c.png"), (["."], "a.png/")],
)
def test_plan_rejects_invalid_output(write_images, run_batch, inputs, output):
    write_images("a.png", "b.png")
    with pytest.raises(InputError):
        run_batch(*inputs, output=output)


def test_plan_supports_output_directory_inside_input(write_images, run_batch, read_levels):
    write_images("in/a.png")
    run_batch("in", output="in/first")
    assert get_statuses(run_batch("in", output="in/first")) == ["skipped"]
    assert [o.note for o in run_batch("in", output="in/second")] == ["", "it is the output of an earlier run"]
    assert read_levels() == {"in/a.png": 200, "in/first/a.png": 100, "in/second/a.png": 100}


def test_plan_accepts_explicit_output_as_input(write_images, run_batch, read_levels):
    run_batch(write_images("a.png"))
    run_batch("a.denoised.png", output="b.png")
    assert read_levels()["b.png"] == 50


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_plan_keeps_input_without_overwrite(write_images, run_batch, read_levels, link):
    write_images("a.png")
    if link:
        link("a.png", "b.png")
    (result,) = run_batch("a.png", output="b.png" if link else "./a.png")
    assert (result.status, set(read_levels().values())) == ("failed", {200})
    assert "--overwrite" in result.note


def test_plan_denoises_in_place_only_once(write_images, run_batch, read_levels):
    write_images("in/a.png")
    run_batch("in", output="in", overwrite=True)
    write_images("in/b.png")
    assert get_statuses(run_batch("in/a.png", "in/b.png", output="in", overwrite=True)) == [
        "skipped",
        "denoised",
    ]
    assert read_levels() == {"in/a.png": 100, "in/b.png": 100}


@pytest.mark.parametrize("overwrite", [False, True])
def test_plan_rejects_shared_output(write_images, run_batch, read_levels, overwrite):
    write_images("x/a.png", level=20), write_images("y/a.png", level=40)
    for _ in range(2):
        _, second = run_batch("x/a.png", "y/a.png", output="out", overwrite=overwrite)
        assert (second.status, read_levels()["out/a.png"]) == ("failed", 10)
        assert "x/a.png" in second.note


def test_plan_never_replaces_another_input(write_images, run_batch, read_levels):
    write_images("in/a.png", level=20), write_images("in/in/a.png", level=40)
    results = run_batch("in", output=".", overwrite=True)
    assert get_statuses(results) == ["denoised", "failed"]
    assert read_levels() == {"a.png": 10, "in/a.png": 20, "in/in/a.png": 40}


def test_plan_distinguishes_case_as_file_system_does(write_images, run_batch, read_levels):
    write_images("in/A.png", level=20), write_images("in/a.png", level=40)
    if len(read_levels()) == 1:
        pytest.skip("this disk ignores case")
    assert get_statuses(run_batch("in", output="out")) == ["denoised"] * 2
    # As on a disk that ignores case, both names now lead to one file.
    Path("out/a.png").unlink()
    os.link("out/A.png", "out/a.png")
    assert get_statuses(run_batch("in", output="out", overwrite=True)) == ["denoised", "failed"]
    assert read_levels()["out/A.png"] == 10


@pytest.fixture(params=["attributes", "sidecar"])
def _record_storage(request, monkeypatch):
    if request.param == "sidecar":
        monkeypatch.delattr(os, "setxattr", raising=False)


@pytest.mark.usefixtures("_record_storage")
class TestRerun:
    def test_rerun_skips_copied_outputs_without_loading_model(self, write_images, run_batch):
        (first,) = run_batch(write_images("in/a.png"))
        shutil.copytree("in", "copy")
        (second,) = run_batch("copy", load=None)
        assert (second.status, second.note, second.noise, second.removed) == (
            "skipped",
            "already done",
            200,
            100,
        )
        assert (first.noise, first.removed) == (200, 100)

    def test_rerun_redoes_output_with_other_settings(self, write_images, run_batch, read_levels):
        run_batch(write_images("a.png"))
        assert run_batch("a.png", strength=0)[0].note == "redone: the settings changed"
        assert read_levels()["a.denoised.png"] == 200

    @pytest.mark.parametrize("strength", [1, 0.5])
    def test_rerun_keeps_output_of_other_image_at_same_path(
        self, write_images, run_batch, read_levels, strength
    ):
        path = write_images("card/a.bmp")
        run_batch("card", output="album")
        status = path.stat()
        write_images(path, level=50)  # The same size, inode and modification time.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        (result,) = run_batch("card", output="album", strength=strength)
        assert (result.status, read_levels()["album/a.bmp"]) == ("failed", 100)
        assert "a different image" in result.note
        run_batch("card", output="album", overwrite=True)
        assert read_levels()["album/a.bmp"] == 25

    def test_rerun_keeps_truncated_output_of_other_image(self, write_images, run_batch):
        os.truncate(run_batch(write_images("a.png"))[0].output, 50)
        assert get_statuses(run_batch(write_images("a.png", level=9))) == ["failed"]

    @pytest.mark.parametrize("length", [0, 50])
    def test_rerun_replaces_truncated_output(self, write_images, run_batch, read_levels, length):
        os.truncate(run_batch(write_images("a.png"))[0].output, length)
        assert run_batch("a.png")[0].note == "replaced an incomplete file"
        assert read_levels()["a.denoised.png"] == 100

    @pytest.mark.parametrize("owner", ["user", "edit", "another input"])
    def test_rerun_keeps_unrelated_or_edited_file(self, write_images, run_batch, read_levels, owner):
        write_images("a.png")
        if owner != "user":
            run_batch("a.png" if owner == "edit" else write_images("b.png", level=14), output="out.png")
        if owner != "another input":
            write_images("out.png", level=7, compress_level=0)
        assert (get_statuses(run_batch("a.png", output="out.png")), read_levels()["out.png"]) == (
            ["failed"],
            7,
        )
        assert (
            get_statuses(run_batch("a.png", output="out.png", overwrite=True)),
            read_levels()["out.png"],
        ) == (
            ["denoised"],
            100,
        )


def test_plan_reports_paths_that_are_not_files(write_images, run_batch):
    write_images("a.png")
    os.mkfifo("pipe.png")
    Path("a.denoised.png").mkdir()
    Path("empty").mkdir()
    notes = [result.note for result in run_batch("missing.png", "pipe.png", "empty", "a.png", overwrite=True)]
    for note, cause in zip(
        notes,
        ["No such file", "not a regular file", "no images", "exists and is not a regular file"],
        strict=True,
    ):
        assert cause in note


def test_plan_reports_unsupported_images_in_directory(write_images, run_batch):
    write_images("in/a.png")
    Path("in/b.NEF").write_bytes(b"MM\0*" + bytes(64))
    Path("in/c.exr").write_bytes(b"v/1\x01" + bytes(64))
    Path("in/notes.txt").touch()
    results = run_batch("in", output="out")
    assert [result.input.name for result in results] == ["a.png", "b.NEF", "c.exr"]
    assert get_statuses(results) == ["denoised", "failed", "failed"]


def test_plan_stats_each_path_a_bounded_number_of_times(monkeypatch):
    def count_stat_calls(directory_count):
        for index in range(directory_count):
            (directory := Path(str(directory_count), str(index))).mkdir(parents=True)
            (directory / "a.png").touch()
        calls = []
        with monkeypatch.context() as patch:
            for name in ("stat", "lstat"):
                function = getattr(os, name)
                patch.setattr(os, name, lambda *a, call=function, **k: calls.append(1) or call(*a, **k))
            assert len(batch.plan([Path(str(directory_count))], "out", {})) == directory_count
        return len(calls)

    assert count_stat_calls(100) <= 5 * count_stat_calls(20)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (None, ["a.bmp.denoised.tif", "a.png.denoised.tif", "a.denoised.tif", "b.denoised.tif"]),
        ("out", ["a.bmp.tif", "a.png.tif", "a.tif", "b.tif"]),
    ],
)
def test_plan_keeps_input_extension_when_conversions_collide(write_images, run_batch, output, expected):
    write_images("in/a.bmp", "in/a.png", "in/a.TIF", "in/b.png")
    for status in ("denoised", "skipped"):
        results = run_batch("in", output=output, suffix=".tif")
        assert {result.output.name: result.status for result in results} == dict.fromkeys(expected, status)


class TestStoredRecords:
    STORED = Path(__file__).parents[1] / "stored/0.2.0/receipt"

    def install_output(self, **changes):
        shutil.copyfile(self.STORED / "input.png", "a.png")
        shutil.copyfile(self.STORED / "attribute.png", "a.denoised.png")
        record = json.loads((self.STORED / "attribute.xattr").read_text()) | changes
        (sidecar := _get_sidecar_path(Path("a.denoised.png"))).parent.mkdir()
        sidecar.write_text(json.dumps(record))
        return record["settings"]

    def test_plan_reads_record_of_version_0_2_0(self):
        settings = self.install_output()
        (result,) = batch.plan([Path("a.png")], None, settings)
        assert (result.status, round(result.noise, 2)) == ("skipped", 12.17)
        (job,) = batch.plan([Path("a.png")], None, settings | {"strength": 0.5})
        assert job.replace_reason == "redone: the settings changed"

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [({"version": SCHEMA_VERSION + 1}, "a later tfwave"), ({"input": 1}, "malformed")],
    )
    def test_plan_names_unreadable_record(self, run_batch, changes, cause):
        self.install_output(**changes)
        (result,) = run_batch(".")
        assert (result.status, cause in result.note) == ("failed", True)
        assert get_statuses(run_batch(".", overwrite=True)) == ["denoised"]


def get_output_names(inputs, output=None, **options):
    Path("in").mkdir(exist_ok=True)
    for name in inputs:
        Path("in", name).write_bytes(b"content")
    return [job.output.name for job in batch.plan([Path("in")], output, {}, **options)]


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        (["A.CR3", "A.JPG"], {}, ["A.denoised.dng", "A.denoised.JPG"]),
        (["A.CR3", "A.JPG"], {"suffix": ".jpg"}, ["A.CR3.denoised.jpg", "A.denoised.jpg"]),
        (["A.CR3", "A.DNG"], {"output": "out"}, ["A.CR3.dng", "A.DNG"]),
        (["a.czi", "b.mrc"], {}, ["a.denoised.ome.tif", "b.denoised.mrc"]),
        (["a.czi", "a.nd2"], {"output": "out"}, ["a.czi.ome.tif", "a.nd2.ome.tif"]),
    ],
)
def test_plan_names_outputs_of_raw_and_vendor_files(inputs, options, expected):
    assert get_output_names(inputs, **options) == expected


@pytest.mark.parametrize("output", ["a.dng", "b.DNG", "b.NEF"])
def test_plan_never_replaces_camera_raw_file(output):
    for name in ("a.dng", output):
        Path(name).write_bytes(b"content")
    (result,) = batch.plan([Path("a.dng")], output, {}, overwrite=True)
    assert (result.status, "never replaced" in result.note) == ("failed", True)
