"""Runs nginx, Caddy and Traefik with the lines that a resource's page shows."""

import html
import json
import re
import subprocess
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage

import httpx2

from harness import PASSWORD, PATIENCE_SECONDS, Valetkey, running
from ports import free_port

PROXIES = ["nginx", "caddy", "traefik"]
# Not the proxy's own address, so that the two can be told apart.
CLIENT_ADDRESS = "127.0.0.9"


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    def refusal(self):
        assert self.headers.get_all("Content-Type") == ["application/json"], self
        return self.status, self.json()["reason"]


@dataclass
class Api:
    valetkey: Valetkey
    name: str
    port: int

    def key(self, scope, *flags):
        return self.valetkey.cli("key", "create", "--user", "owner", "--resource", self.name, "--scope", scope, *flags)

    def send(self, request, key=None, headers=(), body=None):
        """The target goes out exactly as it is written."""
        connection = HTTPConnection("127.0.0.1", self.port, PATIENCE_SECONDS, (CLIENT_ADDRESS, 0))
        with closing(connection):
            credential = {"Authorization": f"Bearer {key['key']}"} if key else {}
            connection.request(*request.split(), body, credential | dict(headers))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def is_up(self):
        with suppress(OSError):
            return self.send("GET /").status == 401


@contextmanager
def signed_in(url, issuer):
    with httpx2.Client(base_url=url, headers={"Origin": issuer}, verify=False) as browser:
        fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', browser.get("/login").text))
        assert browser.post("/login", data=fields | {"username": "owner", "password": PASSWORD}).status_code == 303
        yield browser


def lines_on_page(browser, name, proxy):
    page = browser.get(f"/admin/resources/{name}").text
    return html.unescape(re.search(rf'id="proxy-{proxy}"[^>]*>(?:<code>)?([^<]*)<', page)[1])


def command_for(proxy, lines, folder, port):
    (site := folder / "site.yaml").write_text(lines)
    if proxy == "nginx":
        temporary = "".join(f"{kind}_temp_path temp; " for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        http = f"types {{ text/html html; }} access_log off; client_max_body_size 5m; {temporary} include {site};"
        (folder / "nginx.conf").write_text(f"daemon off; master_process off; pid pid; events {{}} http {{ {http} }}")
        return ["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
    if proxy == "caddy":
        (folder / "Caddyfile").write_text(f"{{\nadmin off\ndefault_bind 127.0.0.1\n}}\nimport {site}\n")
        return ["caddy", "run", "--config", folder / "Caddyfile"]
    offline = ["--global.checknewversion=false", "--global.sendanonymoususage=false"]
    # As behind a load balancer, where the entry point itself removes no X-Forwarded header.
    entry = [f"--entrypoints.web.address=127.0.0.1:{port}", "--entrypoints.web.forwardedheaders.insecure=true"]
    return ["traefik", *offline, *entry, f"--providers.file.filename={site}"]


@contextmanager
def protected(valetkey, name, proxy, backend_port, document, folder, env=None):
    """Does what the guide says: adds the resource, imports its document, and pastes the page's lines."""
    port = free_port()
    added = valetkey.cli("resource", "add", name, "--uri", f"http://127.0.0.1:{port}", "--access", "create")
    secret = added["client_secret"]
    valetkey.cli("catalog", "import", name, "--openapi", "-", stdin=document)
    with signed_in(valetkey.issuer, valetkey.issuer) as browser:
        lines = lines_on_page(browser, name, proxy)
    lines = lines.replace("THE_RESOURCE_SECRET", secret).replace("127.0.0.1:8000", f"127.0.0.1:{backend_port}")
    # In place of the system's list, for an issuer whose certificate a test has made.
    lines = lines.replace("/etc/ssl/certs/ca-certificates.crt", (env or {}).get("SSL_CERT_FILE", ""))
    variables = {"XDG_DATA_HOME": str(folder), "XDG_CONFIG_HOME": str(folder)} | (env or {})
    with running(*command_for(proxy, lines, folder, port), env=variables) as program:
        api = Api(valetkey, name, port)
        program.until("asking valetkey", api.is_up)
        yield api


def gitea(folder, *arguments):
    subprocess.run(["gitea", "--work-path", folder, "--config", folder / "app.ini", *arguments], check=True)
