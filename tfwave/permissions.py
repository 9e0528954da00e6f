"""Permissions that keep a derived file or directory no more accessible than its sources."""

import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ACL_ATTRIBUTE = "system.posix_acl_access"
_ACL_HEADER_SIZE = 4
_ACL_ENTRY = struct.Struct("<HHI")
_ACL_USER, _ACL_GROUP_OBJ, _ACL_GROUP = 0x02, 0x04, 0x08


@dataclass(frozen=True)
class _Rule:
    """The access that one inode allows: `rwx` bits for its group and for all other users."""

    uid: int
    gid: int
    group_bits: int
    other_bits: int


class AccessLimit:
    """The most access that may be granted to something derived from `sources`.

    A source is limited by its own mode, group and POSIX ACL, and by each parent directory that
    does not also contain `destination`.

    Args:
        destination: The file or directory that will be created.
        sources: The paths that its content comes from. A missing path is limited by its parents only.
    """

    def __init__(self, destination: Path, sources: Iterable[Path]) -> None:
        visited = set((destination.parent.resolve() / destination.name).parents)
        self._rules: set[_Rule] = set()
        for source in sources:
            self._rules.update(_read_source_rules(Path(os.path.realpath(source)), visited))

    def get_creation_mode(self, mode: int) -> int:
        """Return `mode` without the group and other bits that any source denies."""
        for rule in self._rules:
            mode &= ~0o077 | rule.group_bits << 3 | rule.other_bits
        return mode

    def apply(self, target: int | Path, replaced: os.stat_result | None = None) -> None:
        """Set the owner, group and mode of a new, still empty file or directory.

        Args:
            target: Its descriptor or path. It was created with `get_creation_mode`.
            replaced: The status of the file that `target` replaces. Its owner, group and mode are kept
                as far as the sources allow.
        """
        if os.name != "posix":
            return
        rules = list(self._rules)
        gids = sorted(rule.gid for rule in rules if rule.group_bits != rule.other_bits)
        if replaced:
            rules.append(_get_rule(replaced))
            gids.append(replaced.st_gid)
        # Only root can change the owner, and FAT and some network file systems have no permissions.
        with suppress(OSError):
            if gids:
                os.chown(target, -1, gids[0])
        status = os.stat(target)  # noqa: PTH116
        mode = self.get_creation_mode(replaced.st_mode & 0o777 if replaced else stat.S_IMODE(status.st_mode))
        for rule in rules:
            if rule.gid != status.st_gid:
                mode &= ~0o077 | (rule.group_bits & rule.other_bits) * 0o011
        with suppress(OSError):
            os.chmod(target, mode)  # noqa: PTH101
            if replaced and all(self._is_readable_by(rule, replaced.st_uid) for rule in self._rules):
                os.chown(target, replaced.st_uid, -1)

    @staticmethod
    def _is_readable_by(rule: _Rule, uid: int) -> bool:
        return rule.uid == uid or bool(rule.group_bits & rule.other_bits & 0o4)


def create_directory(path: Path, source: Path) -> None:
    """Create the directory `path`, no more accessible than the directory `source`, unless it exists.

    Args:
        path: The directory to create. Missing parents get default permissions.
        source: The directory that `path` mirrors.

    Raises:
        OSError: If `path` cannot be created.
    """
    if not path.is_dir():
        limit = AccessLimit(path, [source])
        with suppress(FileExistsError):
            path.mkdir(limit.get_creation_mode(0o777), parents=True)
            limit.apply(path)


def _read_source_rules(source: Path, visited: set[Path]) -> Iterator[_Rule]:
    """Yield the rules of `source` and of its parents that are not in `visited`, and add those to it."""
    with suppress(OSError):
        yield _read_rule(source)
    for parent in source.parents:
        if parent in visited:
            break
        visited.add(parent)
        with suppress(OSError):
            rule = _read_rule(parent)
            # Of a parent directory, only the search bit limits access to what it contains.
            yield _Rule(rule.uid, rule.gid, 0o7 * (rule.group_bits & 1), 0o7 * (rule.other_bits & 1))


def _get_rule(status: os.stat_result) -> _Rule:
    return _Rule(status.st_uid, status.st_gid, status.st_mode >> 3 & 0o7, status.st_mode & 0o7)


def _read_rule(path: Path) -> _Rule:
    """Read the rule of `path`. With an ACL, the mode's group bits are only a mask over its entries."""
    rule = _get_rule(path.stat())
    group_bits, other_bits = rule.group_bits, rule.other_bits
    with suppress(AttributeError, OSError):
        for tag, bits, _ in _ACL_ENTRY.iter_unpack(os.getxattr(path, _ACL_ATTRIBUTE)[_ACL_HEADER_SIZE:]):
            if tag in (_ACL_USER, _ACL_GROUP_OBJ):
                group_bits &= bits
            if tag in (_ACL_USER, _ACL_GROUP):
                other_bits &= bits & rule.group_bits
    return _Rule(rule.uid, rule.gid, group_bits, other_bits)
