"""Runs docs/guides/fastapi.md as its page has it.

In a `console` block, a line that begins with `$ ` is a command, and the lines after it are all that it prints. There,
`...` stands for any text, and on a line of its own for any lines. The page's two ports are replaced with free ones.
"""

import os
import re
import shlex
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path

from harness import BINARY, PATIENCE_SECONDS, ROOT, environment, python, running
from packages import python_environment
from ports import free_port

PAGE = (ROOT / "docs/guides/fastapi.md").read_text()
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SERVER = re.compile(r"valetkey serve|\.venv/bin/uvicorn")


def pattern(shown):
    def line(text):
        return r"(?:.*\n)*" if text == "..." else ".+".join(map(re.escape, text.split("..."))) + r" *(?:\n|\Z)"

    return rf"\A{''.join(map(line, shown.splitlines()))}\n*\Z"


class Reader:
    """Somebody at a computer with an empty home folder."""

    def __init__(self, home, valetkey_port, stack):
        self.folder, self.servers, self.stack = home / "notes-api", {}, stack
        # Each command has a shell of its own, so this file keeps the variables that the page sets.
        self.variables = home / "variables"
        self.variables.touch()
        (home / "valetkey").symlink_to(Path(BINARY).resolve())
        self.env = python_environment() | {
            "HOME": str(home),
            "PATH": f"{home}{os.pathsep}{os.environ['PATH']}",
            "VALETKEY_LISTEN": f"127.0.0.1:{valetkey_port}",
        }

    def install(self, script):
        """The tests' virtualenv and the built wheel stand in for the two lines that would download packages."""
        copy, virtualenv, install = script.splitlines()
        subprocess.run(["bash", "-c", copy], cwd=ROOT, env=environment(self.env), check=True)
        assert virtualenv == "python3 -m venv ~/notes-api/.venv"
        (self.folder / ".venv").symlink_to(Path(python()).parent.parent)
        package, extra = re.fullmatch(r'~/notes-api/.venv/bin/pip install "(.+)\[(\w+)\]" uvicorn', install).groups()
        assert (
            extra in tomllib.loads((ROOT / package / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        )

    def write(self, source):
        with open(self.folder / "protected.py", "a") as file:
            file.write(source)

    def type(self, command, shown):
        shell = ["bash", "-e", "-o", "pipefail", "-c"]
        variables = shlex.quote(str(self.variables))
        if server := SERVER.match(command):
            self.servers.pop(server[0], ExitStack()).close()
            self.servers[server[0]] = until_stopped = self.stack.enter_context(ExitStack())
            program = running(*shell, f"source {variables}; exec {command}", env=self.env, cwd=self.folder)
            until_stopped.enter_context(program).wait_for_output(pattern(shown))
            return
        script = f"source {variables}; set -a\n{command}\nexport -p > {variables}"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE_SECONDS}
        done = subprocess.run([*shell, script], env=environment(self.env), cwd=self.folder, **options)
        assert done.returncode == 0 and re.search(pattern(shown), done.stdout), f"$ {command}\n{done.stdout}"


def test_the_guide_prints_what_it_shows(tmp_path):
    ports = {"8000": str(free_port()), "8780": str(free_port())}
    page = re.sub(r"\b(8000|8780)\b", lambda port: ports[port[0]], PAGE)
    typed = 0
    with ExitStack() as stack:
        reader = Reader(tmp_path, ports["8780"], stack)
        for language, block in BLOCK.findall(page):
            if language == "console":
                for command, shown in COMMAND.findall(block):
                    reader.type(command, shown)
                    typed += 1
            else:
                {"sh": reader.install, "python": reader.write}[language](block)
    assert typed == PAGE.count("\n$ ") > 0


def test_the_example_has_the_guides_middleware():
    first = next(block for language, block in BLOCK.findall(PAGE) if language == "python")
    assert (ROOT / "examples/fastapi/protected.py").read_text().endswith(first)
