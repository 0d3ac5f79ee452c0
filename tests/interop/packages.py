"""Builds the packages in packages/ and installs them outside the checkout, so that tests get what a user gets.

Nothing is kept from one run to the next, so no build is stale. The processes of one run share INTEROP_PACKAGES.
"""

import atexit
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from tempfile import mkdtemp

from harness import HERE, ROOT, python

NPM_FLAGS = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]


@cache
def folder_of_the_run() -> Path:
    if shared := os.environ.get("INTEROP_PACKAGES"):
        return Path(shared)
    own = mkdtemp(prefix="valetkey-packages-")
    atexit.register(shutil.rmtree, own)
    return Path(own)


def once(fill: Callable[[Path], None]) -> Callable[[], Path]:
    """Gives a folder that `fill` has filled. Whoever asks first fills it, and the others wait."""

    @wraps(fill)
    def filled() -> Path:
        folder = folder_of_the_run() / fill.__name__
        with open(folder.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (done := folder.with_suffix(".done")).exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return filled


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def copy_source(package: str, folder: Path) -> None:
    """Without what git ignores, such as the output of an earlier build."""
    source = ROOT / "packages" / package
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=source).split("\0"):
        if (source / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, folder / name)


@once
def python_build(folder: Path) -> None:
    copy_source("python", folder)
    run(python(), "-m", "pip", "wheel", "--no-deps", "--no-index", "--no-build-isolation", ".", cwd=folder)


@once
def typescript_build(folder: Path) -> None:
    copy_source("typescript", folder)
    run("npm", "ci", *NPM_FLAGS, cwd=folder)
    run("npm", "pack", cwd=folder)


def wheel() -> Path:
    [file] = python_build().glob("*.whl")
    return file


def tarball() -> Path:
    [file] = typescript_build().glob("*.tgz")
    return file


@once
def installed_wheel(folder: Path) -> None:
    run(python(), "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder, wheel(), cwd=folder)


@once
def installed_tarball(folder: Path) -> None:
    """A project whose node_modules has the tarball, and links to the tests' other packages."""
    (folder / "package.json").write_text('{"private": true, "type": "module"}')
    run("npm", "install", *NPM_FLAGS, "--legacy-peer-deps", tarball(), cwd=folder)
    for package in (HERE / "node_modules").iterdir():
        if not (link := folder / "node_modules" / package.name).exists():
            link.symlink_to(package)


def python_environment() -> dict[str, str]:
    """The variables with which `harness.python()` imports `valetkey` from the wheel."""
    return {"PYTHONPATH": str(installed_wheel())}


if __name__ == "__main__":
    assert "INTEROP_PACKAGES" in os.environ, "INTEROP_PACKAGES must name a folder for the builds"
    print({"python": installed_wheel, "typescript": installed_tarball}[sys.argv[1]]())
