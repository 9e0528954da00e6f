import os
import stat
import struct
from pathlib import Path

import pytest

from tfwave.atomic import write_atomic
from tfwave.permissions import create_directory

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing owners needs root")
OUTPUT = Path("output")


pytestmark = pytest.mark.usefixtures("working_directory")


def create_file(name, mode, uid=-1, gid=-1):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.touch()
    os.chown(path, uid, gid)
    path.chmod(mode)
    return path


def get_access(path=OUTPUT):
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


@pytest.mark.parametrize("replaced_mode", [None, 0o644])
@pytest.mark.parametrize(
    ("modes", "expected"), [([0o777], 0o644), ([0o400], 0o600), ([0o644, 0o640], 0o640), ([0o604], 0o604)]
)
def test_output_mode_is_limited_by_every_source(modes, expected, replaced_mode):
    if replaced_mode:
        create_file(OUTPUT, replaced_mode)
    write_atomic(OUTPUT, b"", sources=[create_file(str(mode), mode) for mode in modes])
    assert get_access()[0] == expected


def test_output_outside_private_directory_is_private():
    source = create_file("private/source", 0o644)
    source.parent.chmod(0o700)
    Path("link").symlink_to(source)
    for output, path, expected in [("a", source, 0o600), ("b", "link", 0o600), ("private/c", source, 0o644)]:
        write_atomic(Path(output), b"", sources=[Path(path)])
        assert get_access(Path(output))[0] == expected


@requires_root
def test_output_takes_source_group():
    write_atomic(OUTPUT, b"", sources=[create_file("source", 0o640, gid=1234)])
    assert get_access() == (0o640, 0, 1234)


@requires_root
def test_output_denies_group_when_it_differs_from_a_source(monkeypatch):
    def reject_chown(*arguments):
        raise PermissionError

    first, second = create_file("first", 0o640, gid=1234), create_file("second", 0o640, gid=1235)
    write_atomic(OUTPUT, b"", sources=[first, second])
    assert get_access()[0] == 0o600
    monkeypatch.setattr(os, "chown", reject_chown)
    write_atomic(Path("unprivileged"), b"", sources=[first])
    assert get_access(Path("unprivileged")) == (0o600, 0, os.getegid())


@requires_root
def test_replacement_keeps_owner_only_if_owner_can_read_source():
    write_atomic(OUTPUT, b"", sources=[create_file(OUTPUT, 0o640, 1234, 1235)])
    assert get_access() == (0o640, 1234, 1235)
    write_atomic(OUTPUT, b"", sources=[create_file("source", 0o600, 999)])
    assert get_access()[:2] == (0o600, 0)


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Linux")
def test_acl_mask_is_not_granted_to_group():
    source = create_file("source", 0o600)
    entries = [(0x01, 6, -1), (0x02, 4, os.geteuid()), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(source, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("the file system has no ACLs")
    write_atomic(OUTPUT, b"", sources=[source])
    assert (get_access(source)[0], get_access()[0]) == (0o640, 0o600)


@pytest.mark.parametrize(("mode", "expected"), [(0o700, 0o700), (0o550, 0o750), (0o777, 0o755)])
def test_create_directory_is_limited_by_source(mode, expected):
    (source := Path("source")).mkdir(mode)
    create_directory(OUTPUT, source)
    assert get_access()[0] == expected
