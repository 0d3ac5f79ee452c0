"""A valetkey with default settings, filled with users, clients, keys and history."""

import json
import os
import random
import subprocess
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from client import PASSWORD, basic
from programs import SERVER_CORE, Server, environment, free_port, serving

from databases import Database

BINARY = os.path.abspath(os.environ["VALETKEY_BIN"])
IN_USE = 10_000
ACTIONS = """unknown_actions = "create"
[actions.list_media]
level = "read"
[actions.draw_image]
level = "create"
[actions.render_film]
level = "create"
price = 1
[actions.find_media]
level = "read"
[actions.find_media.arguments]
kind = { one_of = ["image", "film", "sound"] }
limit = { min = 1, max = 100 }
path = { under = "/srv/media/public" }
notify = { domains = ["example.com"] }
tag = { matches = "[a-z]+(-[0-9]+)?" }
"""


@dataclass(frozen=True)
class Size:
    keys: int
    users: int
    actions: int
    audit_rows: int


USUAL = Size(keys=IN_USE, users=1_000, actions=1_000, audit_rows=30_000)
TEAM = Size(keys=IN_USE, users=10_000, actions=1_000, audit_rows=30_000)
LARGE = Size(keys=1_000_000, users=10_000, actions=10_000, audit_rows=300_000)


def secret(prefix: str, number: int) -> str:
    body = prefix + sha256(f"{prefix}{number}".encode()).hexdigest()
    return f"{body}{zlib.crc32(body.encode()):08x}"


def fingerprint(prefix: str, number: int) -> bytes:
    return sha256(secret(prefix, number).encode()).digest()


def run_valetkey(variables: Mapping[str, str], *arguments: str) -> Any:
    line = [BINARY, "--json", *arguments]
    done = subprocess.run(line, input=PASSWORD, env=environment(variables), text=True, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def serving_valetkey(
    variables: Mapping[str, str], port: int, core: int | str = SERVER_CORE
) -> AbstractContextManager[Server]:
    command = [BINARY, "serve", "--listen", f"127.0.0.1:{port}"]
    return serving(command, port, "/.well-known/oauth-authorization-server", core, variables)


class Instance:
    """Its one resource, `studio`, calls the check API, and with an upstream is also behind the gateway."""

    def __init__(self, database: Database, size: Size, upstream: str | None) -> None:
        self.database, self.size, self.port = database, size, free_port()
        self.variables = database.create()
        self.made_at = int(time.time() * 1000)
        database.folder.mkdir(exist_ok=True)
        others = "".join(f'[actions.tool_{number}]\nlevel = "read"\n' for number in range(size.actions - 4))
        (catalog := database.folder / "catalog.toml").write_text(ACTIONS + others)
        where = ["--upstream", upstream] if upstream else ["--uri", "https://studio.example/mcp"]
        resource = self.command("resource", "add", "studio", *where, "--catalog", str(catalog))
        self.resource_id: str = resource["client_id"]
        self.resource_secret: str = resource["client_secret"]
        self.as_resource = basic(resource["client_id"], self.resource_secret)
        self.command("user", "add", "admin", "--admin", "--password-stdin")
        self.add_keys()

    def command(self, *arguments: str) -> Any:
        return run_valetkey(self.variables, *arguments)

    def id(self, prefix: str, number: int) -> str:
        return f"{prefix}_{self.made_at:012x}{number:016x}"

    def add_users(self, numbers: range) -> None:
        rows = ((self.id("usr", number), f"user{number}", f"user{number}") for number in numbers)
        self.database.copy_row("users", "name = 'model'", ["id", "name", "folded_name"], rows)

    def add_keys(self) -> None:
        self.command("user", "add", "model", "--service")
        self.add_users(range(self.size.users))
        limits = ["--budget", "1000000", "--auto-approve", "1"]
        self.command("key", "create", "--user", "model", "--resource", "studio", "--scope", "create", *limits)
        rows = (
            (self.id("key", n), self.id("key", n), self.id("usr", n % self.size.users), fingerprint("vk_key_", n))
            for n in range(self.size.keys)
        )
        self.database.copy_row("credentials", "kind = 'key'", ["id", "lineage", "user_id", "fingerprint"], rows)
        events = ((self.id("evt", n), self.id("key", n % self.size.keys)) for n in range(self.size.audit_rows))
        self.database.copy_row("audit", "event = 'key.created'", ["id", "credential_id"], events)
        self.database.settle()

    def add_groups(self, count: int, for_each_user: int) -> None:
        """Closes the resource, so that each check that is allowed rests on a group."""
        members: list[list[str]] = [[] for _ in range(count)]
        chance = random.Random(0)
        for number in range(self.size.users):
            for group in chance.sample(members, for_each_user):
                group.append(f"user{number}")
        tables = (
            f'[groups.team{n}]\nmembers = {json.dumps(names)}\naccess.studio.level = "{("read", "create")[n % 2]}"\n'
            for n, names in enumerate(members)
        )
        (file := self.database.folder / "groups.toml").write_text("".join(tables))
        self.command("apply", str(file))
        self.command("resource", "set", "studio", "--default-access", "none")
        self.database.settle()

    def add_machine_clients(self) -> list[str]:
        """Each has a service account and a standing grant of its own. Returns their Authorization headers."""
        model = self.command("client", "add", "machine", "--resource", "studio", "--scope", "read")["client_id"]
        numbers = range(self.size.users, self.size.users + IN_USE)
        self.add_users(numbers)
        clients = [(self.id("cli", n), self.id("grt", n)) for n in numbers]
        self.database.copy_row("clients", f"id = '{model}'", ["id", "machine_grant_id"], clients)
        secrets = ((fingerprint("vk_cs_", n), self.id("cli", n)) for n in numbers)
        self.database.copy_row("secrets", f"client_id = '{model}'", ["fingerprint", "client_id"], secrets)
        grants = ((self.id("grt", n), self.id("grt", n), self.id("usr", n), self.id("cli", n)) for n in numbers)
        self.database.copy_row(
            "credentials", f"client_id = '{model}'", ["id", "lineage", "user_id", "client_id"], grants
        )
        return [basic(self.id("cli", n), secret("vk_cs_", n)) for n in numbers]

    def keys(self, count: int = IN_USE) -> list[str]:
        """Spread over the whole table, and in no order that favours an index."""
        return [secret("vk_key_", number) for number in random.Random(0).sample(range(self.size.keys), count)]

    def records(self) -> dict[str, int]:
        return {
            "usage": self.database.number("SELECT COALESCE(SUM(allowed + others_allowed), 0) FROM usage_totals"),
            "audit": self.database.number("SELECT COUNT(*) FROM audit"),
        }

    @contextmanager
    def serving(self, core: int | str = SERVER_CORE) -> Iterator[Server]:
        with serving_valetkey(self.variables, self.port, core) as server:
            server.partner = self.database.postgres
            yield server
