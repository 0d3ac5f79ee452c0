"""A database URL means what it means to psql, and no secret in it is ever printed."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from databases import Postgres, postgres_cluster, programs
from harness import BINARY, PATIENCE_SECONDS, environment


def certificate(folder, name, *options):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.crt", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@dataclass
class Server:
    cluster: Postgres
    home: Path

    def run(self, command, variables):
        variables = {"HOME": str(self.home), "VALETKEY_MASTER_KEY": "ab" * 32, "VALETKEY_LOG": "debug", **variables}
        options = {"cwd": self.cluster.folder, "capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
        return subprocess.run(command, env=environment(variables), **options)

    def url(self, query, host="localhost"):
        return f"postgres://valetkey@{host}:{self.cluster.port}/postgres?{query}"

    def valetkey(self, url, *flags, **variables):
        return self.run([BINARY, "user", "list", "--database-url", url, *flags], variables)

    def psql(self, url, **variables):
        return self.run([programs() / "psql", "--no-psqlrc", "--command", "SELECT 1", url], variables)


@pytest.fixture(scope="module")
def cluster():
    """It has a certificate for localhost from the authority in right.crt."""
    with postgres_cluster() as cluster:
        certificate(cluster.folder, "right")
        shutil.copy(cluster.folder / "right.crt", cluster.folder / "right+too.crt")
        certificate(cluster.folder, "wrong")
        leaf = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        certificate(cluster.folder, "localhost", "-CA", "right.crt", "-CAkey", "right.key", *leaf)
        if not os.geteuid():
            shutil.chown(cluster.folder / "localhost.key", "nobody")
        for name, value in [("ssl", "on"), ("ssl_cert_file", "../localhost.crt"), ("ssl_key_file", "../localhost.key")]:
            cluster.column(f"ALTER SYSTEM SET {name} = '{value}'")
        cluster.stop("fast")
        cluster.start()
        yield cluster


@pytest.fixture
def server(cluster, tmp_path):
    return Server(cluster, tmp_path)


@pytest.mark.parametrize(
    ("query", "host", "variables", "connects"),
    [
        ("sslmode=require", "localhost", {}, True),
        ("sslmode=require&sslrootcert=right.crt", "127.0.0.1", {}, True),
        ("sslmode=require&sslrootcert=wrong.crt", "localhost", {}, False),
        ("sslmode=require&sslrootcert=wrong.crt", "localhost", {"SSL_CERT_FILE": "right.crt"}, False),
        ("sslmode=require", "localhost", {"PGSSLROOTCERT": "wrong.crt"}, False),
        ("ssl=true&sslrootcert=wrong.crt", "localhost", {}, False),
        ("sslrootcert=wrong.crt", "localhost", {"PGSSLMODE": "require"}, False),
        ("sslrootcert=wrong.crt", "localhost", {"PGSSLMODE": "verify_full"}, False),
        ("sslrootcert=wrong.crt", "localhost", {"PGREQUIRESSL": "1"}, False),
        ("sslmode=require&sslrootcert=right+too.crt", "localhost", {}, True),
        ("sslmode=verify-ca", "localhost", {}, False),
        ("sslmode=verify-full&sslrootcert=right.crt", "localhost", {}, True),
        ("sslmode=verify-full&sslrootcert=right.crt", "127.0.0.1", {}, False),
        ("sslmod=verify-full", "localhost", {}, False),
        ("channel_binding=prefer&connect_timeout=9&target_session_attrs=read-write", "localhost", {}, True),
    ],
)
def test_it_connects_where_psql_does(server, query, host, variables, connects):
    url = server.url(query, host)
    for done in (server.psql(url, **variables), server.valetkey(url, **variables)):
        assert (done.returncode == 0) == connects, done


def test_the_authority_in_the_home_folder_counts(server):
    (server.home / ".postgresql").mkdir()
    shutil.copy(server.cluster.folder / "wrong.crt", server.home / ".postgresql/root.crt")
    assert "UnknownIssuer" in server.valetkey(server.url("sslmode=require")).stderr
    (server.home / ".postgresql/root.crl").touch()
    assert "revoked certificates" in server.valetkey(server.url("sslmode=require&sslrootcert=right.crt")).stderr


def test_a_list_of_hosts_is_refused_by_name(server):
    assert "name one host" in server.valetkey(server.url("", f"127.0.0.1:{server.cluster.port},localhost")).stderr


@pytest.mark.parametrize("query", ["sslmode=verify-full", "sslrootcert=system"])
def test_a_private_authority_may_be_in_the_systems_store_or_the_extra_file(server, query):
    url = server.url(query)
    assert "UnknownIssuer" in server.valetkey(url).stderr
    for done in (server.valetkey(url, SSL_CERT_FILE="right.crt"), server.valetkey(url, "--extra-ca-file", "right.crt")):
        assert done.returncode == 0, done.stderr
    assert "not valid for name" in server.valetkey(server.url(query, "127.0.0.1"), SSL_CERT_FILE="right.crt").stderr


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sslmode=require&channel_binding=require", "cannot honour this channel_binding"),
        ("sslcrl=revoked.crl", "cannot honour this sslcrl"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("sslmode=require&sslrootcert=missing.crt", "cannot read sslrootcert missing.crt"),
        ("sslmod=verify-full", 'no parameter "sslmod"'),
    ],
)
def test_a_safeguard_that_cannot_be_honoured_is_named(server, query, cause):
    done = server.valetkey(server.url(query))
    assert done.returncode != 0 and cause in done.stderr, done


@pytest.mark.parametrize(
    "url",
    [
        "postgres://valetkey@127.0.0.1:{port}/postgres?sslpassword=sesame",
        "postgres://valetkey@127.0.0.1:{port}/postgres?pasword=sesame",
        "postgres://valetkey@127.0.0.1:{port}/postgres?password=open&sesame",
        "postgres://valetkey@127.0.0.1:{port}/postgres?sslmode=require?sslpassword=sesame",
        "postgres://valetkey@127.0.0.1:{port}/postgres?sslmode=require&sslrootcert=right.crt;password=sesame",
        "postgres://valetkey@127.0.0.1:{port}/postgres&sslpassword=sesame",
        "postgres://localhost:{port}?sesame@127.0.0.1/postgres",
        "postgres://localhost:{port}/sesame@127.0.0.1/postgres",
        "postgres://valetkey:sesame@127.0.0.1:{port}/no_such_database",
    ],
)
def test_no_secret_of_the_url_is_printed(server, url):
    done = server.valetkey(url.format(port=server.cluster.port))
    assert done.stderr and "sesame" not in done.stdout + done.stderr, done
