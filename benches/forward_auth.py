"""nginx with the file in deploy/forward-auth, asking valetkey or oauth2-proxy about each request."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import peers
from instance import Instance
from programs import Server, free_port

SITE = Path(__file__).parent.parent / "deploy/forward-auth/nginx.conf"
PATH = "/v1/projects/acme/things7/42?page=2"


def add_routes(instance: Instance) -> None:
    """As many as it has actions."""
    entry = '[actions.get_thing_{0}]\nlevel = "read"\nroute = "GET /v1/projects/{{project}}/things{0}/{{id}}"\n'
    catalog = instance.database.folder / "routes.toml"
    catalog.write_text("".join(entry.format(number) for number in range(instance.size.actions)))
    instance.command("catalog", "set", "studio", str(catalog), "--yes")


@contextmanager
def through_nginx(api: Server, path: str, secret: str, asked: Server) -> Iterator[Server]:
    """Gives `asked` at nginx's port, with nginx's work counted. Connections to the API are kept open."""
    port = free_port()
    site = re.sub(r"\n +ssl_certificate.*", "", SITE.read_text())
    for old, new in [
        ("listen 443 ssl", f"listen 127.0.0.1:{port}"),
        ("proxy_pass http://127.0.0.1:8000;", 'proxy_pass http://api; proxy_set_header Connection "";'),
        ("127.0.0.1:8780", f"127.0.0.1:{asked.port}"),
        ("/v1/forward-auth", path),
        ("THE_RESOURCE_SECRET", secret),
    ]:
        site = site.replace(old, new)
    upstream = f"upstream api {{ server 127.0.0.1:{api.port}; keepalive 64; }}"
    with peers.nginx_with(f"{upstream}\n{site}", port, None) as nginx:
        yield replace(asked, port=port, partner=nginx)
