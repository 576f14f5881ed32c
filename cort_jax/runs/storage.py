"""Where a run's small files are written, and who may write them.

A bucket cannot append, and only one host may write. So those runs work in a scratch copy, which the first
host publishes. Checkpoints always go straight to the run's home.
"""

import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath
from filelock import FileLock, Timeout

from cort_jax.data.writers import check_output
from cort_jax.errors import TrainingError, UserError
from cort_jax.runs import hosts

COMPILED = "compiled"  # the programs that the hosts of a run share
_LOCK = "run.lock"
_NOT_COPIED = ("checkpoints", "damaged", "wandb", COMPILED, _LOCK)


def is_remote(location: str) -> bool:
    return "://" in location


class Storage:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._remote = is_remote(os.fspath(location))
        self.home: Any = epath.Path(location) if self._remote else Path(location).expanduser()
        self.local: Path = self.home
        self._published: dict[str, tuple[int, int]] = {}
        if self._remote or not hosts.is_first():
            self._scratch = tempfile.TemporaryDirectory(prefix="cort-")
            self.local = Path(self._scratch.name)
            self._download()
        self._lock, self._owner = FileLock(self.local / _LOCK, timeout=0), uuid.uuid4().hex

    def claim(self) -> None:
        """Locks a folder. The system frees the lock when its holder dies."""
        if self._remote:
            self._download()  # an older run may have saved since
        check_output(self.local / _LOCK)
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(f"Another run is using {self.home}. Stop it, or set another run.dir.") from None

    def take_over(self) -> None:
        """A bucket has no locks, so the newest run that was not refused owns it."""
        if self._remote and hosts.is_first():
            self.home.mkdir(parents=True, exist_ok=True)
            (self.home / _LOCK).write_text(self._owner)

    def release(self) -> None:
        self._lock.release()

    def publish(self) -> None:
        """Makes the small files as durable as the checkpoint that follows."""
        if not hosts.is_first():
            return
        if not self._remote:
            for path in (*self.local.glob("*.json*"), *self.local.glob("*.yaml"), *self.local.glob("base/*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            return
        if (self.home / _LOCK).read_text() != self._owner:
            raise TrainingError(f"A newer run has taken over {self.home}, so this one stops without saving.")
        versions = self._versions()
        for name in self._published.keys() - versions.keys():
            (self.home / name).unlink(missing_ok=True)
        # The manifest goes first, since a folder without it is not a run.
        changed = dict(versions.items() - self._published.items())
        for name in sorted(changed, key=lambda name: name != "run.json"):
            _copy(self.local / name, self.home / name)
        self._published = versions

    def _download(self) -> None:
        try:
            for name in _files(self.home) if (self.home / "run.json").exists() else ():
                _copy(self.home / name, self.local / name)
        except (ImportError, OSError) as error:
            raise UserError(
                f"{self.home} cannot be read ({error}). Check the path and your credentials."
            ) from error
        self._published = self._versions()

    def _versions(self) -> dict[str, tuple[int, int]]:
        stats = {name: (self.local / name).stat() for name in _files(self.local)}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}


def _files(folder: Any, prefix: str = "") -> Iterator[str]:
    for path in folder.iterdir():
        if prefix + path.name not in _NOT_COPIED:
            yield from _files(path, f"{prefix}{path.name}/") if path.is_dir() else [prefix + path.name]


def _copy(source: Any, target: Any) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    epath.Path(source).copy(target, overwrite=True)
