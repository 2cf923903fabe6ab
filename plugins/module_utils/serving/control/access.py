"""Keeping gated and private weights from the node's other accounts.

Only the repository's folder is closed. The files keep their modes, so hard links to the user's cache still work, and a
container, whose mount begins below that folder, reads them as any user.
"""

from __future__ import annotations

import contextlib
import errno
import os
import pwd
import struct
from pathlib import Path

from ...artifacts.models import sharing
from ...artifacts.models.pin import ModelPin, location
from ...common import commands, mounts, serialize
from ...common.errors import warn_user
from ...system.layout import Node
from .. import sandbox
from ..launch.launch import Launch
from ..state import journal

# From linux/posix_acl_xattr.h and linux/posix_acl.h. Most nodes have no setfacl.
ACL, VERSION, ENTRY = "system.posix_acl_access", struct.pack("<I", 2), struct.Struct("<HHI")
OWNER, USER, GROUP, MASK, OTHERS, NOBODY = 0x01, 0x02, 0x04, 0x10, 0x20, 0xFFFFFFFF


def protect(node: Node, pin: ModelPin) -> None:
    """Who may read a shared folder is for its owner to say: its other users have accounts that we do not know."""
    if pin.wanted.is_local or not _is_restricted(node, pin):
        return
    folder = location(node.model_dir, pin).parent
    if _is_ours(folder) and not _is_closed(folder) and not sharing.reason(node):
        _let_in(node, folder, {uid for entry in journal.read(node).entries for uid in _readers(entry.launch, folder)})


def protect_served(node: Node) -> None:
    """Those that an earlier release has left open."""
    for entry in journal.read(node).entries:
        for pin in entry.record.models.values():
            protect(node, serialize.load(ModelPin, pin))


def admit(node: Node, launch: Launch) -> None:
    for folder in sharing.repositories(node):
        if _is_closed(folder) and _is_ours(folder) and (readers := _readers(launch, folder)):
            _let_in(node, folder, readers)


def _is_restricted(node: Node, pin: ModelPin) -> bool:
    """Where the pin does not tell, any model may be the one that the token is for."""
    return bool(node.settings.hf_token or node.environment.get("HF_TOKEN")) if pin.gated is None else pin.gated


def _is_ours(folder: Path) -> bool:
    return (folder / ".lock").exists() and folder.stat().st_uid == os.geteuid()


def _is_closed(folder: Path) -> bool:
    return not folder.stat().st_mode & 0o007


def _readers(launch: Launch, folder: Path) -> set[int]:
    def values(flag: str) -> list[str]:
        return [word.removeprefix(flag).partition(":")[0] for word in launch.command if word.startswith(flag)]

    real = mounts.real(folder)
    if launch.container:  # it passes the folder only in a volume that begins above it
        passes = any(real.is_relative_to(mounts.real(Path(path))) for path in values("--volume=") if path[:1] == "/")
        if not passes:
            return set()
        return {int(user) for user in values("--user=") if user.isdigit()} or _user_in(launch)
    with contextlib.suppress(KeyError):  # the account is gone
        if any(mounts.real(Path(path)).is_relative_to(real) for path in launch.reads):
            return {pwd.getpwnam(launch.user).pw_uid}
    return set()


def _user_in(launch: Launch) -> set[int]:
    """Only the image knows its default user, and the number of a named one."""
    python = sandbox.python_in_container(launch, sandbox.MEMORY_CAP, sandbox.NO_DEVICES)
    with contextlib.suppress(commands.CommandError, ValueError):  # an old state's image is gone
        return {int(commands.run([*python, "-c", "import os; print(os.getuid())"], timeout=60))}
    return set()


def _let_in(node: Node, folder: Path, readers: set[int]) -> None:
    """And whoever connects, and those who could before."""
    readers = readers - {0, os.geteuid()}
    login = {node.login_home.stat().st_uid} - {0, os.geteuid()} if node.login_home.exists() else set()
    group = folder.stat().st_mode >> 3 & 7 if _is_closed(folder) else 0
    rights = {(OWNER, NOBODY): 7, (GROUP, NOBODY): group}
    try:
        if ACL in os.listxattr(folder):
            before = ENTRY.iter_unpack(os.getxattr(folder, ACL)[len(VERSION) :])
            rights |= {(tag, who): bits for tag, bits, who in before}
        rights |= {(USER, uid): rights.get((USER, uid), 0) | 5 for uid in readers | login}
        rights |= {(MASK, NOBODY): rights.get((MASK, NOBODY), group) | 5, (OTHERS, NOBODY): 0}
        entries = (ENTRY.pack(tag, bits, who) for (tag, who), bits in sorted(rights.items()))
        os.setxattr(folder, ACL, VERSION + b"".join(entries))
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        try:
            _let_group_in(folder, readers)
        except PermissionError:  # as on exFAT
            warn_user(
                f"The disk of {folder} does not store file owners, so other users may be able to read this model. "
                "Mount it with a stricter umask."
            )


def _let_group_in(folder: Path, readers: set[int]) -> None:
    """For a file system without access lists, as ZFS is by default."""
    groups = {account.pw_gid for account in pwd.getpwall() if account.pw_uid in readers}
    groups |= {folder.stat().st_gid} - {os.getegid()}
    if len(groups) > 1 or (readers and not groups):
        warn_user(
            f"Several accounts serve {folder}, and its disk has no ACLs, so every user of this node can read it. "
            "Mount the disk with the option acl."
        )
        folder.chmod(0o755)
        return
    os.chown(folder, -1, next(iter(groups), -1))
    folder.chmod(0o750 if groups else 0o700)
