"""A real node behind deploy/Caddyfile and deploy/nginx.conf, over TLS on loopback."""

import json
import socket
import ssl
import subprocess
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path
from queue import Queue
from urllib.parse import urlsplit

import pytest

from harness import PATIENCE_SECONDS, ROOT, Program, Valetkey, running, serving
from ports import free_port
from upstream import CALL, Upstream, upstream_url

# Not the proxy's own address, so that the two can be told apart.
CLIENT_ADDRESS = "127.0.0.9"


class Streaming(Upstream):
    """Answers a GET with the events that a test hands it, one by one."""

    events = Queue()
    headers_seen = []

    def do_GET(self):
        self.begin("text/event-stream")
        while event := self.events.get(timeout=PATIENCE_SECONDS):
            self.wfile.write(event)

    def do_POST(self):
        self.headers_seen.append(self.headers)
        super().do_POST()


@contextmanager
def nginx(folder, port, backend):
    subprocess.run([ROOT / "tests/deploy/nginx-folder", folder, str(port), str(free_port()), backend], check=True)
    with running("nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf") as program:
        yield program, folder / "fullchain.pem"


@contextmanager
def caddy(folder, port, backend):
    # Caddy certifies localhost itself. These options keep it on loopback and out of the system's trust store.
    options = "admin off\nskip_install_trust\nauto_https disable_redirects\ndefault_bind 127.0.0.1"
    (folder / "Caddyfile").write_text(f"{{\n{options}\n}}\nimport {ROOT}/deploy/Caddyfile\n")
    variables = {"VALETKEY_DOMAIN": f"localhost:{port}", "VALETKEY_BACKEND": f"127.0.0.1:{backend}"}
    variables |= {"XDG_DATA_HOME": str(folder), "XDG_CONFIG_HOME": str(folder)}
    with running("caddy", "run", "--config", folder / "Caddyfile", env=variables) as program:
        yield program, folder / "caddy/pki/authorities/local/root.crt"


@dataclass
class Site:
    valetkey: Valetkey
    proxy: Program
    folder: Path
    port: int
    root: Path
    key: str

    @contextmanager
    def request(self, method, path, body=None, headers=()):
        trust, source = ssl.create_default_context(cafile=self.root), (CLIENT_ADDRESS, 0)
        connection = HTTPSConnection(
            "localhost", self.port, context=trust, source_address=source, timeout=PATIENCE_SECONDS
        )
        with closing(connection):
            usual = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
            connection.request(method, path, body and json.dumps(body), usual | dict(headers))
            yield connection.getresponse()

    def status(self, *request):
        with self.request(*request) as response:
            return response.status

    def is_up(self):
        with suppress(OSError):
            return self.status("GET", "/readyz") == 200


@pytest.fixture(scope="module", params=[caddy, nginx])
def site(request, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    flags = ["--issuer", f"https://localhost:{port}", "--trusted-proxy", "127.0.0.1"]
    with upstream_url(Streaming) as upstream, serving(*flags, "--protect", upstream) as valetkey:
        valetkey.program.wait_for_output("catalog set")
        valetkey.cli("user", "add", "script", "--service")
        key = valetkey.cli("key", "create", "--user", "script", "--resource", "default", "--scope", "create")["key"]
        backend = valetkey.program.wait_for_output(r"Listening on \S+:(\d+)\s")[1]
        with request.param(folder, port, backend) as (program, root):
            site = Site(valetkey, program, folder, port, root, key)
            program.until("passing a request", site.is_up)
            yield site


def test_each_event_arrives_before_the_next_is_sent(site):
    with site.request("GET", "/mcp/default", headers={"Accept": "text/event-stream"}) as stream:
        assert stream.status == 200
        for number in range(3):
            Streaming.events.put(f"data: {number}\n\n".encode())
            assert next(line for line in stream if line.startswith(b"data:")) == f"data: {number}\n".encode()
        Streaming.events.put(None)


def test_the_audit_log_has_the_clients_address_whatever_the_client_claims(site):
    call = CALL | {"params": {"name": "draw_image"}}
    assert site.status("POST", "/mcp/default", call, {"X-Forwarded-For": "198.51.100.7"}) == 200
    records = site.valetkey.cli("audit", "list", "--event", "action.called")
    assert [record["address"] for record in records if "draw_image" in json.dumps(record)] == [CLIENT_ADDRESS]


def test_a_client_cannot_choose_the_id_that_its_request_is_logged_under(site):
    with site.request("GET", "/healthz", headers={"X-Request-Id": "chosen"}) as response:
        assert response.headers["X-Request-Id"] not in (None, "chosen")


def test_a_header_that_mirrors_an_argument_reaches_the_upstream(site):
    call = CALL | {"params": {"name": "list_media", "arguments": {"folder_id": "7"}}}
    assert site.status("POST", "/mcp/default", call, {"Mcp-Param-folder_id": "7"}) == 200
    assert any(headers["Mcp-Param-folder_id"] == "7" for headers in Streaming.headers_seen)


def test_the_limit_on_a_body_is_valetkeys_own(site):
    call = CALL | {"params": {"name": "list_media", "arguments": {"text": "x" * (4 * 2**20 - 200)}}}
    assert site.status("POST", "/mcp/default", call) == 200


def test_a_long_redirect_passes(site):
    assert site.status("GET", "/keys?name=" + "x" * 6000) == 303


def test_a_one_time_link_works_and_stays_out_of_the_proxys_log(site):
    link = urlsplit(site.valetkey.setup_link())
    assert site.status("GET", f"{link.path}?{link.query}") == 200
    # One more request, so that the first has been logged.
    assert site.is_up()
    logs = [site.proxy.output(), *(log.read_text() for log in site.folder.glob("*.log"))]
    assert any(logs) and not any(link.query in log for log in logs)


@pytest.mark.parametrize("proxy", [caddy, nginx])
def test_nor_does_a_link_reach_the_log_while_valetkey_is_down(proxy, tmp_path):
    port = free_port()
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with proxy(tmp_path, port, str(unanswered.getsockname()[1])) as (program, root):
            site = Site(None, program, tmp_path, port, root, "")

            def is_refused():
                with suppress(OSError):
                    return site.status("GET", "/setup?token=sesame") == 502

            program.until("an error", is_refused)
            assert is_refused()
            logs = [program.output(), *(log.read_text() for log in tmp_path.glob("*.log"))]
            assert any(logs) and not any("sesame" in log for log in logs)
