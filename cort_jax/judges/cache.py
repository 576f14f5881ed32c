"""Replies on disk, so that a rerun pays for nothing twice."""

import dataclasses
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cort_jax.data.writers import check_output
from cort_jax.errors import UserError
from cort_jax.judges.calls import Reply

CACHE_FILE = "replies.sqlite"


class ReplyCache:
    """An SQLite file that threads and processes can share. Prompts are stored only as hashes."""

    def __init__(self, path: str | Path) -> None:
        self._path = check_output(Path(path))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Replies may quote private data. SQLite gives its journal the same mode.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        with self._open() as database:
            database.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT)")

    def find(self, keys: Iterable[bytes]) -> dict[bytes, Reply]:
        with self._open() as database:
            return {
                key: Reply(**json.loads(stored))
                for key in keys
                for (stored,) in database.execute("SELECT reply FROM replies WHERE key = ?", (key,))
            }

    def store(self, replies: Mapping[bytes, Reply]) -> None:
        rows = [(key, json.dumps(dataclasses.asdict(reply))) for key, reply in replies.items()]
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise UserError(
                f"The reply cache {self._path} cannot be used: {error}. Move it away, or set another `cache`."
            ) from None
