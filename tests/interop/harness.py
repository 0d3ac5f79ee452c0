"""Starts the built service and other programs for the Python tests. `harness.mjs` does the same for Node."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from playwright.async_api import Browser, Page, Playwright

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BINARY = os.environ.get("VALETKEY_BIN", str(ROOT / "target/debug/valetkey"))
PASSWORD = "a long phrase for tests only"
# Generous, because it only ends a test that has already failed.
PATIENCE_SECONDS = 120
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

Result = TypeVar("Result")


def python(virtualenv: str = "current") -> str:
    """The interpreter that has the current MCP SDK, or with "mcp1" the 1.x SDK."""
    return str(Path(os.environ.get("INTEROP_VENVS", HERE / ".venvs"), virtualenv, "bin/python"))


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours, without the variables that could point a test at a developer's real database."""
    return {name: value for name, value in os.environ.items() if not name.startswith("VALETKEY_")} | dict(extra or {})


@dataclass
class Program:
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for_output(self, pattern: str) -> re.Match[str]:
        return self.until(f"printing {pattern}", lambda: re.search(pattern, self.output()))

    def wait_for_port(self, port: int) -> None:
        self.until(f"listening on port {port}", lambda: accepts(port))

    def until(self, goal: str, attempt: Callable[[], Result | None]) -> Result:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            last = self.process.poll() is not None or time.monotonic() > deadline
            if result := attempt():
                return result
            assert not last, f"{self.process.args!r} never got to {goal}:\n{self.output()}"
            time.sleep(0.05)


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Iterator[Program]:
    """Runs a program until the block ends. pytest shows its output if the test fails."""
    with TemporaryDirectory() as folder, open(log := Path(folder, "output"), "ab") as sink:
        process = subprocess.Popen(
            command, env=environment(env), cwd=cwd, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink
        )
        program = Program(process, log)
        try:
            yield program
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            print(f"--- {' '.join(map(str, command))}\n{program.output()}")


def with_options(arguments: Sequence[str | Path], *options: str | Path) -> list[str | Path]:
    """Whatever follows `--` belongs to a server's command."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:end], *options, *arguments[end:]]


@dataclass
class Valetkey:
    issuer: str
    data_dir: Path
    program: Program

    def setup_link(self) -> str:
        return self.program.wait_for_output(r"(http\S+/setup\?token=\S+)\s")[1]

    def text(self, *arguments: str | Path, stdin: str = "") -> str:
        """Runs a command that must succeed, and returns what a person would see."""
        command = [BINARY, *with_options(arguments, "--data-dir", self.data_dir)]
        done = subprocess.run(
            command, input=stdin, env=environment(), capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert done.returncode == 0, f"{arguments} exited with {done.returncode}: {done.stderr}"
        return done.stdout

    def cli(self, *arguments: str | Path, stdin: str = "") -> Any:
        """Runs a command that must succeed, and returns its JSON."""
        return json.loads(self.text(*with_options(arguments, "--json"), stdin=stdin))

    def add_user(self, name: str, *flags: str) -> Any:
        return self.cli("user", "add", name, *flags, "--password-stdin", stdin=PASSWORD)


@contextmanager
def serving(*flags: str | Path, env: Mapping[str, str] | None = None, port: int = 0) -> Iterator[Valetkey]:
    """A service of its own, with an empty data folder and a free port."""
    with TemporaryDirectory() as folder:
        data_dir, address = Path(folder, "data"), f"127.0.0.1:{port}"
        with running(BINARY, "serve", "--listen", address, "--data-dir", data_dir, *flags, env=env) as program:
            yield Valetkey(program.wait_for_output(r"Issuer: +(\S+)\s")[1], data_dir, program)


async def launch_chromium(playwright: Playwright) -> Browser:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "put chromium on PATH, or set CHROMIUM to the browser's path"
    return await playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


async def sign_in(page: Page, username: str) -> None:
    """Fills in the sign-in page that is showing."""
    await page.fill("[name=username]", username)
    await page.fill("[name=password]", PASSWORD)
    async with page.expect_navigation():
        await page.press("[name=password]", "Enter")


async def consent(page: Page, url: str, username: str, level: str | None = None) -> str:
    """Opens an authorization URL, signs in if asked, allows, and returns the URL that the browser is sent to.

    The browser goes there, so use a redirect URI that the test or its client listens on.
    """
    await page.goto(url)
    if await page.locator("[name=password]").count():
        await sign_in(page, username)
    if level:
        await page.check(f"[name=level][value={level}]")
    async with page.expect_request(lambda request: request.redirected_from is not None) as callback:
        await page.click("[name=decision][value=allow]")
    return (await callback.value).url
