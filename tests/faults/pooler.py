"""PgBouncer in front of a test's PostgreSQL."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from databases import Postgres, programs
from harness import PATIENCE_SECONDS, running
from ports import free_port


@dataclass
class Pooler:
    postgres: Postgres
    port: int

    @property
    def url(self) -> str:
        return self.postgres.url_at(self.port)

    def column(self, query: str) -> list[str]:
        return self.postgres.column(query)

    def through(self, query: str, database: str = "postgres") -> list[str]:
        command = [programs() / "psql", "-XAt", self.url.removesuffix("postgres") + database, "--command", query]
        return subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS).splitlines()

    def admin(self, command: str) -> None:
        self.through(command, "pgbouncer")


@contextmanager
def pgbouncer(postgres: Postgres, mode: str = "transaction", greeting: str = "") -> Iterator[Pooler]:
    """It has few sessions and takes them in turn, so no client gets the same one twice running."""
    program, port = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), free_port()
    assert program, "install PgBouncer"
    (users := postgres.folder / "users.txt").write_text('"valetkey" ""\n')
    (settings := postgres.folder / f"{mode}.ini").write_text(
        f"""[databases]
postgres = host=127.0.0.1 port={postgres.port} {greeting}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {users}
admin_users = valetkey
pool_mode = {mode}
default_pool_size = {12 if mode == "transaction" else 60}
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
log_connections = 0
log_disconnections = 0
"""
    )
    # It refuses to run as root.
    with running(program, *([] if os.geteuid() else ["--user", "nobody"]), settings) as started:
        try:
            started.wait_for_port(port)
            yield Pooler(postgres, port)
        finally:
            # Asked politely, newer releases wait for their clients.
            started.process.kill()
