"""Copies of tinygrad at given commits. They are exported, so the user's repository is only ever read."""

import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from ..execution.caches import keep_newest
from ..execution.sources import archive_of
from ..execution.toolchain import Toolchain, package_folder, refreshed
from ..store.database import Database
from ..store.runs import toolchains_in_use

GIT_SECONDS = 600


def git(repository: Path, *words: str) -> str:
    env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(
            ["git", "-C", repository, *words],
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=GIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"git {words[0]} in {repository} did not answer") from None
    if done.returncode:
        raise UserError(f"git {words[0]} in {repository}: {done.stderr.strip().partition(chr(10))[0]}")
    return done.stdout.strip()


def resolve(repository: Path, revision: str) -> str:
    git(repository, "rev-parse", "--git-dir")
    try:
        return git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except UserError:
        raise UserError(f"{repository} has no commit {revision!r}") from None


def unpacked(db: Database, name: str, unpack: Callable[[str], object]) -> Path:
    """`unpack` gets a scratch folder, and leaves the copy in `tree` there."""
    exports = db.folder / "tinygrad"
    if not (folder := exports / name).is_dir():
        exports.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=exports, prefix=".") as scratch:
            unpack(scratch)
            with suppress(OSError):  # another daemon was quicker
                Path(scratch, "tree").rename(folder)
    os.utime(folder)
    keep_newest(exports, " ".join(toolchain.tinygrad for toolchain in toolchains_in_use(db)))
    return folder


def at_commit(db: Database, like: Toolchain, repository: Path, commit: str, ref: str | None = None) -> Toolchain:
    """With `ref`, as the newest commit of that branch."""

    def export(scratch: str) -> None:
        git(repository, "archive", "--output", f"{scratch}/tree.tar", commit)
        with tarfile.open(f"{scratch}/tree.tar") as archive:
            archive.extractall(f"{scratch}/tree", filter="tar")

    folder, source = str(unpacked(db, commit, export)), str(repository.absolute())
    found = replace(like, tinygrad=folder, own_tinygrad=False, repository=source, commit=commit, modified=False)
    found = replace(found, ref=ref, pinned=ref is None)
    return found if like.tinygrad == folder else refreshed(found)


def as_it_was(db: Database, then: Toolchain, like: Toolchain) -> Toolchain | None:
    """The tinygrad of `then` with the tools of `like`, if it can still be had."""
    old = replace(then, **{name: getattr(like, name) for name in ("compiler", "tool_settings", "workdir", "python")})
    with suppress(UserError, OSError, zipfile.BadZipFile):
        if then.own_tinygrad:  # a run imports the one that is installed now, wherever that one was
            old = replace(old, tinygrad=str(package_folder("tinygrad").parent))
        if not then.repository and (found := refreshed(old)).source_hash == then.source_hash:
            return found
        if then.commit and not then.modified:
            found = at_commit(db, old, Path(then.repository or then.tinygrad), then.commit)
        else:
            archive = archive_of(db.folder, then)
            folder = unpacked(db, then.source_hash, lambda scratch: shutil.unpack_archive(archive, f"{scratch}/tree"))
            found = refreshed(replace(old, tinygrad=str(folder), own_tinygrad=False, pinned=True))
        return found if found.source_hash == then.source_hash else None
    return None


def newest(db: Database, like: Toolchain, repository: Path, ref: str) -> Toolchain:
    """The newest commit of a branch. A remote's, like origin/master, is fetched into our own repository."""
    remote, _, branch = ref.partition("/")
    if not branch or remote not in git(repository, "remote").split():
        return at_commit(db, like, repository, resolve(repository, ref), ref)
    mirror, address = db.folder / "mirror.git", git(repository, "remote", "get-url", remote)
    git(db.folder, "init", "--quiet", "--bare", str(mirror))
    address = str((repository / address).absolute()) if (repository / address).exists() else address
    git(mirror, "fetch", "--quiet", "--no-write-fetch-head", "--", address, f"+refs/heads/{branch}:refs/followed/{ref}")
    return at_commit(db, like, mirror, resolve(mirror, f"refs/followed/{ref}"), ref)


def tip_of(db: Database, like: Toolchain, followed: Toolchain) -> Toolchain:
    """The newest commit that is known here of a branch that was followed."""
    repository, ref = Path(followed.repository or ""), followed.ref
    name = f"refs/followed/{ref}" if repository == db.folder / "mirror.git" else ref
    return at_commit(db, like, repository, resolve(repository, str(name)), ref)
