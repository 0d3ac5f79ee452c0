"""The wheel and the tarball with only what they declare. The other tests have every framework installed."""

import json
import sys
import tomllib

from harness import HERE, ROOT, python
from packages import NPM_FLAGS, run, tarball, wheel

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


def test_the_wheel_works_in_a_fresh_virtualenv(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "fresh", cwd=tmp_path)
    fresh = tmp_path / "fresh/bin/python"
    pins = ["--constraint", HERE / "requirements.txt"]
    run(python(), "-m", "pip", "--python", fresh, "install", "--no-compile", *pins, wheel(), cwd=tmp_path)
    program = """if True:
        from importlib import metadata, resources, util
        from valetkey import *
        assert resources.files("valetkey").joinpath("py.typed").is_file()
        assert not any(util.find_spec(framework) for framework in ["fastapi", "mcp", "starlette"])
        print(AsyncClient.__name__, metadata.version("valetkey"))
    """
    assert run(fresh, "-I", "-c", program, cwd=tmp_path).split() == ["AsyncClient", VERSION]


def test_the_tarball_works_in_an_empty_project(tmp_path):
    (tmp_path / "package.json").write_text("{}")
    run("npm", "install", *NPM_FLAGS, tarball(), cwd=tmp_path)
    assert [package.name for package in tmp_path.glob("node_modules/[!.]*")] == ["valetkey"]
    program = """
        import { Valetkey } from "valetkey";
        import { guard } from "valetkey/fetch";
        console.log(typeof Valetkey, typeof guard);
    """
    assert run("node", "--input-type=module", "--eval", program, cwd=tmp_path).split() == ["function", "function"]

    installed = tmp_path / "node_modules/valetkey"
    manifest = json.loads((installed / "package.json").read_text())
    assert manifest["version"] == VERSION
    for file in manifest["exports"].values():
        assert (installed / file).is_file()
        assert not file.endswith(".js") or (installed / file).with_suffix(".d.ts").is_file()
