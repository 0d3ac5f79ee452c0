"""The programs that valetkey is measured beside, and the servers behind the proxies."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from programs import CLIENT_CORE, SERVER_CORE, Server, free_port, serving

SCRIPTS = Path(__file__).with_name("peers")
STDIO = SCRIPTS / "stdio"
# The audience of the peers' tokens.
RESOURCE = "https://studio.example/mcp"
ANSWER = '{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"done"}]}}'


@contextmanager
def nginx_with(http: str, port: int, ready: str | None, core: int = SERVER_CORE) -> Iterator[Server]:
    with TemporaryDirectory() as folder:
        temporary = "".join(f"{kind}_temp_path .;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; keepalive_requests 100000000; default_type application/json; {temporary}
                {http}
            }}""")
        with serving(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port, ready, core) as server:
            yield server


def nginx(location: str, upstream: str = "", core: int = SERVER_CORE) -> AbstractContextManager[Server]:
    port = free_port()
    return nginx_with(f"{upstream} server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}", port, None, core)


def nginx_answering(core: int = SERVER_CORE) -> AbstractContextManager[Server]:
    return nginx(f"return 200 '{ANSWER}';", core=core)


def nginx_proxying(to: Server) -> AbstractContextManager[Server]:
    upstream = f"upstream mcp {{ server 127.0.0.1:{to.port}; keepalive 64; keepalive_requests 100000000; }}"
    return nginx('proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Connection "";', upstream)


def node(script: str, ready: str, *arguments: object, core: int = SERVER_CORE) -> AbstractContextManager[Server]:
    port = free_port()
    return serving(["node", SCRIPTS / script, port, *arguments], port, ready, core, {"NODE_ENV": "production"})


def better_auth(folder: Path, keys: int) -> AbstractContextManager[Server]:
    """It writes its keys to keys.txt in the folder."""
    return node("better-auth.mjs", "/ready", folder, keys)


def oidc_provider(clients: int, token_format: str) -> AbstractContextManager[Server]:
    return node("oidc-provider.mjs", "/.well-known/openid-configuration", clients, token_format, RESOURCE)


def streaming_upstream() -> AbstractContextManager[Server]:
    return node("streams.mjs", "/ready", ANSWER, core=CLIENT_CORE)


def bare_hyper(keys: Path, *upstream: Server) -> AbstractContextManager[Server]:
    """It checks the keys in the file, and with an upstream it passes each call on."""
    port = free_port()
    return serving([os.path.abspath(os.environ["FLOOR_BIN"]), port, keys, *(it.port for it in upstream)], port, None)


def oauth2_proxy(issuer: Server, to: Server) -> AbstractContextManager[Server]:
    port = free_port()
    options = {
        "http-address": f"127.0.0.1:{port}",
        "upstream": to.url("/"),
        "provider": "oidc",
        "oidc-issuer-url": issuer.url(""),
        "oidc-email-claim": "sub",
        "client-id": RESOURCE,
        "client-secret": "unused",
        "cookie-secret": "0" * 32,
        "email-domain": "*",
        "skip-jwt-bearer-tokens": "true",
        "request-logging": "false",
        "auth-logging": "false",
    }
    return serving(["oauth2-proxy", *(f"--{name}={value}" for name, value in options.items())], port, "/ping")


def supergateway(shell_line: str) -> AbstractContextManager[Server]:
    """Without --stateful it would start a process for each request."""
    port = free_port()
    program = ["node", "--import", STDIO / "loopback.mjs", STDIO / "node_modules/.bin/supergateway"]
    options = ["--port", port, "--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"]
    return serving([*program, *options, "--stdio", shell_line], port, None, env={"NODE_ENV": "production"})


def npm_mcp_proxy(command: Sequence[str]) -> AbstractContextManager[Server]:
    port = free_port()
    program = ["node", STDIO / "node_modules/.bin/mcp-proxy"]
    options = ["--host", "127.0.0.1", "--port", port, "--server", "stream", "--no-eventStore"]
    return serving([*program, *options, "--", *command], port, None, env={"NODE_ENV": "production"})


def pypi_mcp_proxy(command: Sequence[str]) -> AbstractContextManager[Server]:
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", port, "--log-level", "ERROR"]
    return serving(["mcp-proxy", *options, "--", *command], port, None)
