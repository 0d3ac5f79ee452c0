"""Fixtures. Each test has a database of its own, and on PostgreSQL a whole cluster, which it may stop."""

from contextlib import ExitStack

import pytest

from databases import Sqlite, postgres_cluster
from nodes import Deployment
from pooler import pgbouncer

FIGURES = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    parser.addoption("--revocations", type=int, default=1000, help="for each test of revocation")
    parser.addoption("--kills", type=int, default=50, help="for each database")


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("what happened")
    for line in config.stash.get(FIGURES, []):
        terminalreporter.line(line)


@pytest.fixture
def report(request):
    """Adds a line to the summary."""
    return lambda line: request.config.stash.setdefault(FIGURES, []).append(f"{request.node.name}: {line}")


@pytest.fixture
def postgres():
    with postgres_cluster() as cluster:
        yield cluster


@pytest.fixture
def pooler(postgres):
    with pgbouncer(postgres) as started:
        yield started


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path / "data/valetkey.db")


@pytest.fixture
def database(request):
    """PostgreSQL, unless the test is parametrised with a database's name."""
    return request.getfixturevalue(getattr(request, "param", "postgres"))


@pytest.fixture
def deployment(database):
    with ExitStack() as processes:
        yield Deployment(database.url, processes)


@pytest.fixture
def nodes(deployment):
    return [deployment.start() for _ in range(3)]
