import os
import subprocess
import sys

import pytest

from tfwave.atomic import open_atomic, remove_partial_files


@pytest.fixture(params=["unnamed", "named", "no hard links"])
def path(request, tmp_path, monkeypatch):
    def reject_link(*arguments, **options):
        raise PermissionError

    if request.param != "unnamed":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", reject_link)
    return tmp_path / ("long" * 62 + ".png")


def write_file(path, content, before_rename=lambda: None, **options):
    with open_atomic(path, **options) as file:
        file.write(content)
        file.flush()
        before_rename()


def test_open_atomic_keeps_only_old_file_on_error(path):
    path.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError):
        write_file(path, b"new", lambda: 1 / 0)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_open_atomic_without_replace_keeps_concurrently_created_file(path):
    with pytest.raises(FileExistsError, match="replace=False"):
        write_file(path, b"new", lambda: path.write_bytes(b"concurrent"), replace=False)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"concurrent"]


def test_open_atomic_mode_follows_umask_or_replaced_file(path):
    (reference := path.with_name("reference")).touch()
    write_file(path, b"first")
    assert path.stat().st_mode == reference.stat().st_mode
    path.chmod(0o640)
    write_file(path, b"second")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"second", 0o640)


def test_remove_partial_files_keeps_file_being_written(path):
    write_file(path, b"new", lambda: remove_partial_files([path]), replace=False)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"new"]


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs Linux")
@pytest.mark.parametrize(("prelude", "partial_count"), [("", 0), ("del os.O_TMPFILE", 1)])
def test_remove_partial_files_cleans_up_after_kill(tmp_path, prelude, partial_count):
    script = f"""
import os, pathlib, sys
from tfwave.atomic import open_atomic
{prelude}
with open_atomic(pathlib.Path(sys.argv[1])) as file:
    file.write(bytes(100000))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a.png"]).returncode == -9
    remove_partial_files([tmp_path / "other.png"])
    assert [file.suffix for file in tmp_path.iterdir()] == [".partial"] * partial_count
    remove_partial_files([tmp_path / "a.png"])
    assert not list(tmp_path.iterdir())
