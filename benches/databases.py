"""The two databases, reached directly, since a million keys cannot be made one command at a time."""

import os
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from programs import Server, free_port, serving

Row = Sequence[str | int | bytes]


@dataclass
class Database:
    folder: Path
    postgres: Server | None = None

    def url(self, name: str | None = None) -> str:
        assert self.postgres
        return f"postgres://valetkey@127.0.0.1:{self.postgres.port}/{name or self.folder.name}"

    def variables(self) -> dict[str, str]:
        """Those that point valetkey at it."""
        if not self.postgres:
            return {"VALETKEY_DATA_DIR": str(self.folder)}
        return {"VALETKEY_DATABASE_URL": self.url(), "VALETKEY_MASTER_KEY": "01" * 32}

    def create(self) -> dict[str, str]:
        if self.postgres:
            psql(self.url("postgres"), f"CREATE DATABASE {self.folder.name}")
        return self.variables()

    def id(self, prefix: str, time: object, number: object) -> str:
        """SQL for an id, from SQL for its time and for a number."""
        return f"'{prefix}_' || {self.hex(time, 12)} || {self.hex(number, 16)}"

    def hex(self, number: object, digits: int) -> str:
        return f"lpad(to_hex({number}), {digits}, '0')" if self.postgres else f"printf('%0{digits}x', {number})"

    def fill(self, table: str, count: int, columns: Mapping[str, object], **steps: object) -> None:
        """Adds a row for each number `i` below `count`. A column is SQL, in which `i` and each of `steps` is known."""
        numbers = f"SELECT CAST(0 AS BIGINT) UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1}"
        rows = "n"
        for name, value in steps.items():
            rows = f"(SELECT *, {value} AS {name} FROM {rows} LIMIT {count} OFFSET 0) AS with_{name}"
        insert = f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(map(str, columns.values()))}"
        self.load(table, f"WITH RECURSIVE n (i) AS ({numbers}) {insert} FROM {rows}")

    def copy_row(self, table: str, where: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        """Copies a row that valetkey wrote, once for each of `rows`, with other values in `columns`."""
        if self.postgres:
            listed = f"SELECT column_name FROM information_schema.columns WHERE table_name = '{table}'"
            kept = [name for name in psql(self.url(), listed).split() if name not in columns]
        else:
            with closing(sqlite3.connect(self.folder / "valetkey.db")) as connection:
                kept = [row[1] for row in connection.execute(f"PRAGMA table_info({table})") if row[1] not in columns]
        stage = f"CREATE TEMP TABLE new AS SELECT {', '.join(columns)} FROM {table} WHERE FALSE"
        insert = f"""INSERT INTO {table} ({", ".join([*columns, *kept])}) SELECT new.*, {", ".join(kept)}
            FROM (SELECT * FROM {table} WHERE {where} LIMIT 1) AS model CROSS JOIN new"""
        if self.postgres:
            psql(self.url(), stage, "COPY new FROM STDIN", insert, stdin="".join(map(copy_line, rows)))
            return
        with closing(sqlite3.connect(self.folder / "valetkey.db")) as connection, connection:
            connection.execute("PRAGMA cache_size = -1000000")
            connection.execute(stage)
            connection.executemany(f"INSERT INTO new VALUES ({', '.join('?' * len(columns))})", rows)
            connection.execute(insert)

    def load(self, table: str, insert: str) -> None:
        """Runs a large insert, and builds the table's indexes after it, which is much faster than beside it."""
        if self.postgres:
            listed = f"SELECT indexname, indexdef FROM pg_indexes WHERE tablename = '{table}' AND indexname !~ 'key$'"
            indexes = [line.split("|", 1) for line in psql(self.url(), listed).splitlines()]
            drops, creates = [f"DROP INDEX {name}" for name, _ in indexes], [text for _, text in indexes]
            psql(self.url(), "SET maintenance_work_mem = '1GB'", *drops, insert, *creates)
            return
        with closing(sqlite3.connect(self.folder / "valetkey.db", isolation_level=None)) as connection:
            listed = f"SELECT name, sql FROM sqlite_schema WHERE tbl_name = '{table}' AND sql LIKE 'CREATE INDEX%'"
            indexes = connection.execute(listed).fetchall()
            drops, creates = [f"DROP INDEX {name}" for name, _ in indexes], [text for _, text in indexes]
            pragmas = ["PRAGMA journal_mode = OFF", "PRAGMA synchronous = OFF", "PRAGMA cache_size = -2000000"]
            for statement in [*pragmas, *drops, insert, *creates]:
                connection.execute(statement)

    def cpu_seconds_of(self, setup: Sequence[str], work: Sequence[str]) -> float:
        """What the database takes for `work`, in one transaction that is then undone."""
        if self.postgres:
            before = self.postgres.cpu_seconds()
            psql(self.url(), "BEGIN", *setup, "ROLLBACK")
            between = self.postgres.cpu_seconds()
            psql(self.url(), "BEGIN", *setup, *work, "ROLLBACK")
            return self.postgres.cpu_seconds() - 2 * between + before
        with closing(sqlite3.connect(self.folder / "valetkey.db", isolation_level=None)) as connection:
            for statement in ["BEGIN", *setup]:
                connection.execute(statement)
            before = time.process_time()
            for statement in work:
                connection.execute(statement).fetchall()
            return time.process_time() - before

    def run(self, statement: str) -> None:
        if self.postgres:
            psql(self.url(), statement)
            return
        with closing(sqlite3.connect(self.folder / "valetkey.db")) as connection, connection:
            connection.execute(statement)

    def number(self, query: str) -> int:
        if self.postgres:
            return int(psql(self.url(), query))
        with closing(sqlite3.connect(self.folder / "valetkey.db")) as connection:
            return int(connection.execute(query).fetchone()[0])

    def settle(self) -> None:
        """Does now what PostgreSQL would otherwise do after the filling, in the middle of a measurement."""
        if self.postgres:
            psql(self.url(), "VACUUM ANALYZE", "CHECKPOINT")


def copy_line(row: Row) -> str:
    return "\t".join(f"\\\\x{value.hex()}" if isinstance(value, bytes) else str(value) for value in row) + "\n"


def psql(url: str, *statements: str, stdin: str = "") -> str:
    commands = [f"--command={statement}" for statement in statements]
    return subprocess.check_output(["psql", url, "-XAtq", "-vON_ERROR_STOP=1", *commands], input=stdin, text=True)


@contextmanager
def postgres(kept_in: Path | None = None) -> Iterator[Server]:
    """A cluster with default settings, so every commit is durable. It shares the server's core."""
    user = None if os.geteuid() else "nobody"
    with nullcontext(str(kept_in)) if kept_in else TemporaryDirectory() as folder:
        os.makedirs(folder, exist_ok=True)
        if user:
            shutil.chown(folder, user)
        initdb = ["initdb", "--pgdata", folder, "--username=valetkey", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if not os.listdir(folder):
            subprocess.run(initdb, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)
        port = free_port()
        command = ["postgres", "-D", folder, "-p", port, "-h", "127.0.0.1", "-k", ""]
        with serving(command, port, None, user=user) as server:
            wait = ["timeout", "60", "sh", "-c", f"until pg_isready -qh 127.0.0.1 -p {port}; do sleep 0.1; done"]
            subprocess.run(wait, check=True)
            yield server
