"""Copies of tinygrad at given commits. They are exported, so the user's repository is only ever read."""

import os
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from ..execution.caches import keep_newest
from ..execution.toolchain import Toolchain, refreshed
from ..store.database import Database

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


def at_commit(db: Database, like: Toolchain, repository: Path, commit: str) -> Toolchain:
    exports = db.folder / "tinygrad"
    folder = exports / commit
    if like.tinygrad == str(folder) and folder.is_dir():
        os.utime(folder)
        return like
    if not folder.is_dir():
        exports.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=exports, prefix=".") as scratch:
            git(repository, "archive", "--output", f"{scratch}/tree.tar", commit)
            with tarfile.open(f"{scratch}/tree.tar") as archive:
                archive.extractall(f"{scratch}/tree", filter="tar")
            with suppress(OSError):  # another daemon was quicker
                Path(scratch, "tree").rename(folder)
    os.utime(folder)
    in_use = "SELECT toolchains.facts FROM runs JOIN toolchains ON toolchains.id = toolchain WHERE verdict IS NULL"
    keep_newest(exports, " ".join(row[0] for row in db.execute(in_use)))
    source = str(repository.absolute())
    return refreshed(replace(like, tinygrad=str(folder), own_tinygrad=False, commit=commit, repository=source))


def newest(db: Database, like: Toolchain, repository: Path, ref: str) -> Toolchain:
    """Of a branch. A remote's, like origin/master, is fetched into a repository of our own."""
    remote, _, branch = ref.partition("/")
    if not branch or remote not in git(repository, "remote").split():
        return at_commit(db, like, repository, resolve(repository, ref))
    mirror, address = db.folder / "mirror.git", git(repository, "remote", "get-url", remote)
    git(db.folder, "init", "--quiet", "--bare", str(mirror))
    address = str((repository / address).absolute()) if (repository / address).exists() else address
    git(mirror, "fetch", "--quiet", "--no-write-fetch-head", "--", address, f"+refs/heads/{branch}:refs/followed/{ref}")
    return at_commit(db, like, mirror, resolve(mirror, f"refs/followed/{ref}"))
