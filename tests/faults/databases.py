"""The databases under test, and a way to look into them that does not go through the service."""

import os
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import PATIENCE_SECONDS
from ports import free_port
from waiting import eventually


@dataclass
class Sqlite:
    path: Path

    @property
    def url(self) -> str:
        return f"sqlite:{self.path}"

    def column(self, query: str) -> list[str]:
        with closing(sqlite3.connect(f"file:{self.path}?mode=ro", uri=True, timeout=PATIENCE_SECONDS)) as connection:
            return [str(row[0]) for row in connection.execute(query)]

    def assert_sound(self) -> None:
        assert self.column("PRAGMA integrity_check") == ["ok"]
        assert self.column("PRAGMA foreign_key_check") == []


@dataclass
class Postgres:
    folder: Path
    port: int

    @property
    def url(self) -> str:
        return self.url_at(self.port)

    def url_at(self, port: int) -> str:
        return f"postgres://valetkey@127.0.0.1:{port}/postgres"

    def start(self) -> None:
        # A process's death loses nothing that it has handed to the kernel, so fsync would only slow the tests.
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self.run("pg_ctl", "start", "--log", "log", "--options", options)

    def stop(self, mode: str) -> None:
        """The mode `immediate` is a crash: nothing more is written, and the next start replays the log."""
        self.run("pg_ctl", "stop", "--mode", mode)

    def column(self, query: str) -> list[str]:
        command = [*self.psql(), "--command", query]
        return subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS).splitlines()

    def sessions(self, condition: str) -> int:
        """How many connections, other than the one that asks, meet a condition on `pg_stat_activity`."""
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        return len(self.column(f"SELECT pid FROM pg_stat_activity WHERE {others} AND {condition}"))

    @contextmanager
    def holding(self, statement: str) -> Iterator[None]:
        """Keeps a statement's locks until the block ends, which holds the nodes up at a chosen point."""
        with subprocess.Popen(self.psql(), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as psql:
            print(f"BEGIN; {statement}; SELECT 1;", file=psql.stdin, flush=True)
            eventually("the lock", lambda: self.sessions("application_name = 'psql' AND query = 'SELECT 1;'"))
            yield

    def psql(self) -> list[str | Path]:
        return [programs() / "psql", "--no-psqlrc", "--no-align", "--tuples-only", self.url]

    def run(self, program: str, *arguments: str) -> None:
        """Runs one of the server's programs, which refuse to run as root."""
        command = [programs() / program, "--pgdata", self.folder / "cluster", *arguments]
        user = None if os.geteuid() else "nobody"
        subprocess.run(command, check=True, cwd=self.folder, user=user, timeout=PATIENCE_SECONDS)


def programs() -> Path:
    """Debian keeps the server's programs off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    assert initdb, "install PostgreSQL's server, or put initdb on PATH"
    return Path(initdb).resolve().parent


@contextmanager
def postgres_cluster() -> Iterator[Postgres]:
    with TemporaryDirectory() as folder:
        if not os.geteuid():
            shutil.chown(folder, "nobody")
        cluster = Postgres(Path(folder), free_port())
        cluster.run("initdb", "--username=valetkey", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        try:
            cluster.start()
            yield cluster
        finally:
            if Path(folder, "cluster/postmaster.pid").exists():
                cluster.stop("immediate")
            print(f"--- PostgreSQL\n{Path(folder, 'log').read_text()[-4000:]}")
