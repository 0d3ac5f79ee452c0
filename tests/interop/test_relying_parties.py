"""oauth2-proxy and Authlib as relying parties, set up as docs/guides/sign-in.md has it, with people in Chromium.

The page's addresses are replaced with local ones. Its sites are on `localhost` and valetkey is on 127.0.0.1, so that
the browser treats them as different sites, and takes their secure cookies without TLS.
"""

import json
import re
import secrets
import shlex
import shutil
import tomllib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest
from authlib.integrations.starlette_client import OAuth

from harness import ROOT, consent, python, running, sign_in
from ports import free_port
from test_mail import Mailbox, link_in

pytestmark = pytest.mark.anyio

PAGE = (ROOT / "docs/guides/sign-in.md").read_text()
# The settings for which oauth2-proxy has no default that could work.
ESSENTIALS = (
    "provider oidc_issuer_url client_id client_secret redirect_url email_domains cookie_secret http_address upstreams"
)


class EchoHeaders(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        self.wfile.write(json.dumps(dict(self.headers)).encode())


class Guide:
    """Does the page's steps that run commands of valetkey."""

    def __init__(self, valetkey, upstream_port):
        self.valetkey, self.ports = valetkey, {"wiki": free_port(), "dashboard": free_port()}
        self.wiki, self.dashboard = (f"http://localhost:{port}" for port in self.ports.values())
        self.text = PAGE
        for shown, local in {
            ":4180": f":{self.ports['wiki']}",
            ":3000": f":{upstream_port}",
            "https://wiki.example.com": self.wiki,
            "https://dashboard.example.com": self.dashboard,
            "https://auth.example.com": valetkey.issuer,
            "auth.example.com": valetkey.issuer.removeprefix("http://"),
        }.items():
            self.text = self.text.replace(shown, local)
        self.member = valetkey.add_user("member", "--email", "member@example.com")
        valetkey.add_user("outsider")
        commands = [shlex.split(line) for line in "".join(self.blocks("sh")).replace("\\\n", "").splitlines()]
        printed = [valetkey.cli(*arguments) for program, *arguments in commands if program == "valetkey"]
        self.wiki_client, *_, self.dashboard_client = printed

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```$", self.text, re.MULTILINE | re.DOTALL)

    def settings(self):
        text = self.blocks("toml")[0]
        for name, value in variables(self.wiki_client).items():
            text = text.replace(name, value)
        return tomllib.loads(text)

    @contextmanager
    def proxying(self, folder, settings):
        assert shutil.which("oauth2-proxy"), "put oauth2-proxy on PATH"
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        (folder / "oauth2-proxy.cfg").write_text("".join(lines))
        with running(*shlex.split(self.blocks("sh")[1]), cwd=folder) as program:
            program.wait_for_port(self.ports["wiki"])
            yield program


def variables(client):
    secret = secrets.token_hex(16)
    return {"CLIENT_ID": client["client_id"], "CLIENT_SECRET": client["client_secret"], "COOKIE_SECRET": secret}


@pytest.fixture
def guide(valetkey):
    # With a resource, a request that names none could be taken to mean this one.
    valetkey.cli("resource", "add", "studio", "--uri", "https://studio.example/mcp", "--access", "create")
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoHeaders) as upstream:
        Thread(target=upstream.serve_forever, daemon=True).start()
        yield Guide(valetkey, upstream.server_port)
        upstream.shutdown()


async def press(page, label):
    """Returns the status of the page that it leads to."""
    async with page.expect_navigation() as navigation:
        await page.get_by_role("button", name=label, exact=True).click()
    return (await navigation.value).status


async def enter(page, url, username):
    await page.goto(url)
    await sign_in(page, username)
    return await press(page, "Allow")


async def forwarded(page):
    headers = json.loads(await page.inner_text("body"))
    return {name.removeprefix("X-Forwarded-"): value for name, value in headers.items()}


async def test_oauth2_proxy_lets_in_the_group_until_its_cookie_ends(guide, page, tmp_path):
    valetkey = guide.valetkey
    valetkey.cli("group", "add", "staff")
    valetkey.cli("group", "member", "add", "staff", "member")

    async def return_later():
        await page.context.clear_cookies(domain="localhost")
        return (await page.goto(guide.wiki)).status

    with guide.proxying(tmp_path, guide.settings()):
        assert await enter(page, guide.wiki, "outsider") == 403
        await page.context.clear_cookies()

        await page.goto(f"{guide.wiki}/notes?page=2")
        # A second sign-in begins while the first is under way.
        await (await page.context.new_page()).goto(guide.wiki)
        await sign_in(page, "member")
        assert f"**{await page.inner_text('h1')}**" in PAGE
        assert (await press(page, "Allow"), page.url) == (200, f"{guide.wiki}/notes?page=2")
        expected = {"User": guide.member["id"], "Preferred-Username": "member", "Groups": "editors,staff"}
        assert expected.items() <= (await forwarded(page)).items()
        assert valetkey.cli("grant", "list") == []

        assert await return_later() == 200
        assert expected.items() <= (await forwarded(page)).items()

        [sign_out] = guide.blocks("text")
        await page.goto(sign_out.strip())
        await press(page, "Sign out")
        await page.goto(guide.wiki)
        await sign_in(page, "member")
        assert expected.items() <= (await forwarded(page)).items()

        valetkey.cli("group", "member", "remove", "editors", "member")
        assert (await page.goto(guide.wiki)).status == 200
        assert await return_later() == 403
        valetkey.cli("user", "disable", "member")
        await return_later()
        assert page.url.startswith(f"{valetkey.issuer}/login")


async def test_oauth2_proxy_takes_an_address_once_it_is_verified(guide, page, tmp_path):
    valetkey, settings = guide.valetkey, guide.settings() | tomllib.loads(guide.blocks("toml")[1])
    del settings["oidc_email_claim"]
    with guide.proxying(tmp_path, settings) as proxy, Mailbox().listening() as mailbox:
        assert await enter(page, guide.wiki, "member") == 500
        proxy.wait_for_output("isn't verified")

        valetkey.cli("mail", "set", "--from", "keys@auth.test", "--url-stdin", stdin=f"smtp://127.0.0.1:{mailbox.port}")
        await page.goto(f"{valetkey.issuer}/account")
        await page.get_by_role("link", name="Change address").click()
        async with page.expect_navigation():
            await page.press("[name=email]", "Enter")
        [mail] = valetkey.program.until("mailing a link", lambda: mailbox.mails)
        await page.goto(link_in(mail.get_content()))
        async with page.expect_navigation():
            await page.click("main button.primary")

        assert (await page.goto(guide.wiki)).status == 200
        assert (await forwarded(page))["Email"] == "member@example.com"


async def test_oauth2_proxy_with_its_defaults_is_told_to_use_pkce(guide, page, tmp_path):
    settings = {name: guide.settings()[name] for name in ESSENTIALS.split()}
    with guide.proxying(tmp_path, settings) as proxy:
        answer = await page.goto(f"{guide.wiki}/oauth2/start")
        assert answer.status == 403
        assert "PKCE" in page.url
        proxy.wait_for_output("invalid_request")


async def test_the_authlib_application_signs_in_and_out(guide, page, tmp_path):
    [source] = guide.blocks("python")
    (tmp_path / "dashboard.py").write_text(source)
    command = [python(), "-m", "uvicorn", "dashboard:app", "--port", str(guide.ports["dashboard"])]
    with running(*command, env=variables(guide.dashboard_client), cwd=tmp_path) as application:
        application.wait_for_port(guide.ports["dashboard"])
        login = f"{guide.dashboard}/login"
        await page.goto(login)
        await sign_in(page, "outsider")
        assert (await press(page, "Deny"), await page.inner_text("body")) == (403, "Not signed in: access_denied")
        await page.goto(login)
        assert (await press(page, "Allow"), await page.inner_text("body")) == (403, "This page is for editors")
        await page.context.clear_cookies()

        assert (await enter(page, login, "member"), await page.inner_text("body")) == (200, "Hello, member")
        await page.goto(f"{guide.dashboard}/logout")
        assert await page.inner_text("body") == "Sign in at /login"
        await page.goto(login)
        assert page.url.startswith(f"{guide.valetkey.issuer}/login")


async def test_authlib_with_its_defaults_reads_the_id_token_and_userinfo(guide, page):
    client, callback = guide.dashboard_client, f"{guide.dashboard}/callback"
    provider = OAuth().register(
        "valetkey",
        server_metadata_url=f"{guide.valetkey.issuer}/.well-known/openid-configuration",
        client_id=client["client_id"],
        client_secret=client["client_secret"],
        client_kwargs={"scope": "openid email"},
    )
    request = await provider.create_authorization_url(callback)
    assert "code_challenge" not in request["url"]
    [code] = parse_qs(urlsplit(await consent(page, request["url"], "member")).query)["code"]
    tokens = await provider.fetch_access_token(callback, code=code)

    expected = {"sub": guide.member["id"], "email": "member@example.com", "email_verified": False}
    assert expected.items() <= (await provider.parse_id_token(tokens, nonce=request["nonce"])).items()
    assert await provider.userinfo(token=tokens) == expected
