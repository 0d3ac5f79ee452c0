"""The servers that ask valetkey themselves, each on the crate or on a built package."""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import urlsplit

from harness import HERE, ROOT, Program, python, running
from packages import installed_tarball, python_environment

EXAMPLES = ROOT / "examples"
# A source file, or the name of a binary in examples/rust.
NOTEBOOKS = {
    "rust_mcp": "notebook",
    "python_mcp": EXAMPLES / "python/server.py",
    "fastmcp": HERE / "servers/fastmcp_notebook.py",
    "typescript_mcp": EXAMPLES / "typescript/server.ts",
}
APIS = {
    "axum": "notes-api",
    "asgi": HERE / "servers/api_asgi.py",
    "fastapi": HERE / "servers/api_fastapi.py",
    "express": HERE / "servers/api_express.mjs",
    "hono": HERE / "servers/api_hono.mjs",
}


@cache
def rust_binaries() -> dict[str, str]:
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=EXAMPLES / "rust", stdout=subprocess.PIPE, check=True)
    artifacts = [json.loads(line) for line in built.stdout.splitlines()]
    return {artifact["target"]["name"]: artifact["executable"] for artifact in artifacts if artifact.get("executable")}


@cache
def beside_the_tarball(source: Path) -> Path:
    """Node looks for packages from a file's own folder upwards."""
    copy = Path(mkdtemp(dir=installed_tarball()))
    for file in [*source.parent.glob("*.mjs"), *source.parent.glob("*.ts")]:
        shutil.copy(file, copy)
    return copy / source.name


@contextmanager
def guarded(
    program: str | Path, issuer: str, resource: Mapping[str, str], env: Mapping[str, str] | None = None
) -> Iterator[Program]:
    """Runs a program as the resource that `resource add` printed."""
    variables = {
        "VALETKEY_ISSUER": issuer,
        "VALETKEY_RESOURCE_URI": resource["uri"],
        "VALETKEY_CLIENT_ID": resource["client_id"],
        "VALETKEY_CLIENT_SECRET": resource["client_secret"],
        **(env or {}),
    }
    if isinstance(program, str):
        command = [rust_binaries()[program]]
    elif program.suffix == ".py":
        command, variables = [python(), program], variables | python_environment()
    else:
        command = ["node", beside_the_tarball(program)]
    with running(*command, env=variables) as server:
        server.wait_for_port(urlsplit(resource["uri"]).port)
        yield server
