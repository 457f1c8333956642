"""Opening the database, bringing it up to date, and transactions whose failures say what is wrong."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect
from sqlalchemy.exc import DBAPIError

from storage.schema import FORMAT

_DAMAGED = "The database {path} is damaged. Restore it from a backup, or move its folder away to start afresh."
_UNWRITABLE = "Cannot write to {folder}. Make it writable, or set FLDASH_HOME to a folder that is."
_MESSAGES = {
    sqlite3.SQLITE_FULL: "The disk that holds {folder} is full. Free some space; what is stored is intact.",
    sqlite3.SQLITE_IOERR: "The disk that holds {folder} refused a read or write. It may be full.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_READONLY: _UNWRITABLE,
    sqlite3.SQLITE_CANTOPEN: _UNWRITABLE,
    sqlite3.SQLITE_BUSY: "Another program has kept the database {path} locked for a minute. Close it and try again.",
}


class StorageError(Exception):
    """The database cannot be used just now. The text says why, and what to do."""


def plain(value: Any) -> Any:
    """As valid JSON: SQLite's JSON functions reject a whole query over one NaN, and NumPy's types are not JSON."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _engine(path: Path, begin: str) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 60},
        json_serializer=lambda value: json.dumps(plain(value), allow_nan=False, separators=(",", ":")),
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA synchronous=NORMAL")
        connection.execute("PRAGMA foreign_keys=ON")

    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # A writer takes the lock up front: one that upgrades a read lock fails at once instead of waiting.
        self._writer, self._reader = _engine(path, "BEGIN IMMEDIATE"), _engine(path, "BEGIN")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Turning WAL on does not wait for other connections, so first starts take turns.
            with FileLock(path.with_suffix(".lock")):
                if self._format() != FORMAT:
                    self._migrate()
        except OSError as error:
            raise StorageError(f"{_UNWRITABLE.format(folder=path.parent)} ({error.strerror})") from error

    def read(self) -> AbstractContextManager[Connection]:
        """A consistent view. Never blocks a writer."""
        return self._transaction(self._reader)

    def write(self) -> AbstractContextManager[Connection]:
        """All or nothing."""
        return self._transaction(self._writer)

    def close(self) -> None:
        self._writer.dispose()
        self._reader.dispose()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            code = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0) & 0xFF
            if code not in _MESSAGES:
                raise
            raise StorageError(_MESSAGES[code].format(path=self.path, folder=self.path.parent)) from error

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Connection]:
        with self._explained(), engine.begin() as connection:
            yield connection

    def _format(self) -> str | None:
        with self.read() as connection:
            tables = inspect(connection).get_table_names()
            if "alembic_version" in tables:
                return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if tables:
            raise StorageError(f"{self.path} is some other program's database. Set FLDASH_HOME to another folder.")
        return None

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        found = self._format()
        if found and found not in {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}:
            raise StorageError(
                f"The database {self.path} has format {found}, from a newer release of fldash; this one reads up to "
                f"format {FORMAT}. Upgrade fldash. The database was not changed."
            )
        with self._explained(), self._writer.connect() as connection:
            connection.connection.cursor().execute("PRAGMA journal_mode=WAL").close()  # not allowed in a transaction
        with self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
