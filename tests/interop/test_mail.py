"""E-mail through a real SMTP server, aiosmtpd, with its links opened in Chromium."""

import re
import ssl
import subprocess
from contextlib import contextmanager
from datetime import datetime
from email import message_from_bytes, policy
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from harness import PASSWORD, consent, serving, sign_in
from ports import free_port
from teams import CheckingServer, handoff_flags, receiving

pytestmark = pytest.mark.anyio

SENDER, MEMBER = "keys@auth.test", "member@corp.test"
SMTP_PASSWORD = "p@ss/wörd #1"
NEW_PASSWORD = "another long phrase for tests"


class Mailbox:
    """aiosmtpd's handler and authenticator."""

    def __init__(self):
        self.port = free_port()
        self.mails, self.logins, self.refused = [], [], []
        # The answers to the next mails, before any is accepted.
        self.refusals = []

    def authenticate(self, server, session, envelope, mechanism, login):
        is_encrypted = server.transport.get_extra_info("ssl_object") is not None
        self.logins.append((login.login.decode(), login.password.decode(), is_encrypted))
        return AuthResult(success=login.password.decode() == SMTP_PASSWORD, handled=False)

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.envelope = envelope
        (self.refused if self.refusals else self.mails).append(mail)
        return self.refusals.pop(0) if self.refusals else "250 OK"

    @contextmanager
    def listening(self, **options):
        # It offers AUTH without TLS too, so that only valetkey keeps a password from going out in the clear.
        options |= {"authenticator": self.authenticate, "auth_require_tls": False, "server_hostname": "mail.test"}
        controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60, **options)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()

    def wait(self, valetkey, subject, count=1):
        def arrived():
            mails = [mail for mail in self.mails if mail["Subject"] == subject]
            return len(mails) >= count and mails

        mails = valetkey.program.until(f"mailing {subject!r}", arrived)
        assert len(mails) == count
        for mail in mails:
            assert (mail.envelope.mail_from, mail.envelope.rcpt_tos) == (SENDER, [MEMBER])
            assert (mail["From"].addresses[0].addr_spec, mail["To"]) == (SENDER, MEMBER)
            assert mail["Date"] and mail["Message-ID"] and mail.get_content_type() == "text/plain"
        return [mail.get_content() for mail in mails]


def link_in(text):
    [link] = re.findall(r"^http\S+", text, re.MULTILINE)
    return link


def use_server(valetkey, url):
    valetkey.cli("mail", "set", "--from", f"Keys <{SENDER}>", "--url-stdin", stdin=url)


def logged(valetkey, is_wanted):
    """Waits for the only such entry in the log of e-mails."""
    [entry] = valetkey.program.until("an attempt", lambda: list(filter(is_wanted, valetkey.cli("mail", "log"))))
    return entry


@pytest.fixture
def mailbox(valetkey):
    with Mailbox().listening() as mailbox:
        use_server(valetkey, f"smtp://127.0.0.1:{mailbox.port}")
        yield mailbox


@pytest.fixture
def member(valetkey):
    return valetkey.add_user("member", "--email", MEMBER)


@pytest.fixture
def studio(valetkey, member, tmp_path):
    return CheckingServer(valetkey, tmp_path)


async def signs_in(page, valetkey, password):
    await page.context.clear_cookies()
    await page.goto(f"{valetkey.issuer}/login")
    await page.fill("[name=username]", "member")
    await page.fill("[name=password]", password)
    async with page.expect_navigation():
        await page.press("[name=password]", "Enter")
    await page.goto(f"{valetkey.issuer}/keys")
    return page.url == f"{valetkey.issuer}/keys"


async def assert_sets_a_password_once(page, valetkey, link):
    await page.context.clear_cookies()
    await page.goto(link)
    for field in await page.locator("[type=password]").all():
        await field.fill(NEW_PASSWORD)
    async with page.expect_navigation():
        await page.press("[name=password]", "Enter")
    assert await signs_in(page, valetkey, NEW_PASSWORD)
    await page.context.clear_cookies()
    assert not (await page.goto(link)).ok
    assert await page.locator("[type=password]").count() == 0


async def test_an_invitation_has_a_link_that_works_once(valetkey, mailbox, page):
    valetkey.cli("user", "add", "member", "--email", MEMBER)
    [text] = mailbox.wait(valetkey, "You are invited to valetkey")
    await assert_sets_a_password_once(page, valetkey, link_in(text))
    assert "vk_link_" not in valetkey.text("mail", "log", "--json") + valetkey.text("audit", "list", "--json")


async def test_an_admins_reset_ends_the_password_and_mails_a_link(valetkey, mailbox, member, page):
    valetkey.cli("user", "reset", "member")
    [text] = mailbox.wait(valetkey, "Your password was reset")
    assert not await signs_in(page, valetkey, PASSWORD)
    await assert_sets_a_password_once(page, valetkey, link_in(text))


async def test_a_forgotten_password_stays_until_the_mailed_link_is_used(valetkey, mailbox, member, page):
    # The sign-in page offers the link once there is an admin.
    valetkey.add_user("admin", "--admin")
    answers = []
    for login in ("nobody@corp.test", MEMBER):
        await page.goto(f"{valetkey.issuer}/login")
        await page.click("a[href='/forgot']")
        await page.fill("[name=username]", login)
        async with page.expect_navigation():
            await page.press("[name=username]", "Enter")
        answers.append(await page.inner_text("main"))
    assert answers[0] == answers[1]
    [text] = mailbox.wait(valetkey, "Choose a new password")
    assert await signs_in(page, valetkey, PASSWORD)
    await assert_sets_a_password_once(page, valetkey, link_in(text))
    assert not await signs_in(page, valetkey, PASSWORD)
    assert len(mailbox.mails) == 1


async def test_only_an_admins_link_can_link_a_provider(valetkey, mailbox, member, page, tmp_path):
    valetkey.cli("provider", "add", "shop", *handoff_flags(tmp_path))
    await page.goto(f"{valetkey.issuer}/forgot")
    await page.fill("[name=username]", "member")
    async with page.expect_navigation():
        await page.press("[name=username]", "Enter")

    async def offers_the_provider(subject):
        [text] = mailbox.wait(valetkey, subject)
        await page.goto(link_in(text))
        buttons = await page.get_by_text("Continue with").count()
        invitation = await page.goto(link_in(text).replace("/password", "/login/shop/invitation"))
        return buttons, invitation.status

    assert await offers_the_provider("Choose a new password") == (0, 404)
    valetkey.cli("user", "reset", "member")
    assert await offers_the_provider("Your password was reset") == (1, 200)


async def test_a_waiting_call_is_approved_from_its_mail(valetkey, mailbox, studio, page):
    key = studio.key()
    assert studio.check(key, "publish", title="an unreleased film")["reason"] == "approval_required"
    [text] = mailbox.wait(valetkey, "A call waits for approval")
    assert "publish" in text and "unreleased" not in text
    await page.goto(link_in(text))
    await sign_in(page, "member")
    async with page.expect_navigation():
        await page.click("[name=decision][value=allow]")
    assert studio.check(key, "publish", title="an unreleased film")["allowed"]


def test_keys_are_warned_of_within_a_week_and_within_a_day_of_their_end(valetkey, mailbox, studio):
    _, *soon = [studio.key("--name", f"for {span}", "--expires", span) for span in ("8d", "5d", "20h")]
    texts = {link_in(text): text for text in mailbox.wait(valetkey, "A key expires soon", count=2)}
    for key in soon:
        text = texts[f"{valetkey.issuer}/credentials/{key['id']}"]
        assert key["name"] in text and f"{datetime.fromisoformat(key['expires_at']):%-d %b %Y, %H:%M} UTC" in text
    assert [entry["type"] for entry in valetkey.cli("mail", "log")].count("key.expiring") == 2


def configure(valetkey, **settings):
    for name, value in settings.items():
        valetkey.cli("settings", "set", name, value)


def test_an_invitation_has_the_default_language_and_the_operators_name_and_links(valetkey, mailbox):
    name = "Müller & Söhne Schlüsseldienst für Köln und Düsseldorf"
    configure(valetkey, language="de", display_name=name, imprint_url="https://corp.test/impressum")
    valetkey.cli("user", "add", "member", "--email", MEMBER)
    [text] = mailbox.wait(valetkey, f"Ihre Einladung zu {name}")
    assert text.startswith("Ein Admin hat für Sie das Konto member angelegt.") and "vk_link_" in link_in(text)
    assert text.splitlines()[-3:] == ["-- ", name, "Impressum: https://corp.test/impressum"]
    assert mailbox.mails[0]["Content-Language"] == "de" and mailbox.mails[0].envelope.content.isascii()


async def test_a_notice_follows_its_readers_browser_and_not_the_default(valetkey, mailbox, studio, browser):
    configure(valetkey, price_unit="Credits")
    async with await browser.new_context(locale="de-DE", timezone_id="Asia/Tokyo") as context:
        page = await context.new_page()
        await page.goto(f"{valetkey.issuer}/notices")
        await sign_in(page, "member")
        await page.goto(f"{valetkey.issuer}/notices")
        key = studio.key("--name", "Bericht", "--expires", "5d")
        [warning] = mailbox.wait(valetkey, "Ein Schlüssel läuft bald ab")
        await page.reload()
        assert warning.splitlines()[0] in await page.inner_text("#notices")
    end = datetime.fromisoformat(key["expires_at"]).astimezone(ZoneInfo("Asia/Tokyo"))
    assert warning.startswith("Der Schlüssel „Bericht“ von member") and f"{end:%Y, %H:%M} JST" in warning

    assert studio.check(key, "render")["reason"] == "approval_required"
    assert "Das kostet 40 Credits." in mailbox.wait(valetkey, "Ein Aufruf wartet auf Genehmigung")[0]
    valetkey.cli("mail", "test", MEMBER)
    mailbox.wait(valetkey, "Testnachricht von valetkey")
    assert {mail["Content-Language"] for mail in mailbox.mails} == {"de"}


@pytest.mark.parametrize("name", ["Zoë's Schlüssel 鍵 🔑", "कुंजी กุญแจ"], ids=["letters", "combining marks"])
def test_a_new_key_is_mailed_with_its_name_intact_and_without_its_secret(valetkey, mailbox, studio, name):
    key = studio.key("--name", name)
    [text] = mailbox.wait(valetkey, "A new key was made")
    assert key["name"] in text and "vk_key_" not in text
    assert link_in(text) == f"{valetkey.issuer}/credentials/{key['id']}"
    assert mailbox.mails[0].envelope.content.isascii(), "not every server takes 8 bits"


async def test_a_new_application_is_mailed(valetkey, mailbox, studio, page):
    with receiving() as application:
        client = valetkey.cli("client", "add", "Desktop", "--public", "--redirect-uri", application.url)
        # The example pair of RFC 7636, appendix B.
        verifier, challenge = (
            "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk",
            "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM",
        )
        common = {"client_id": client["client_id"], "redirect_uri": application.url, "resource": "https://studio.test"}
        request = {"response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256"}
        callback = await consent(page, f"{valetkey.issuer}/authorize?{urlencode(common | request)}", "member")
    proof = {
        "grant_type": "authorization_code",
        "code": re.search(r"code=(\w+)", callback)[1],
        "code_verifier": verifier,
    }
    assert (await page.request.post(f"{valetkey.issuer}/token", form=common | proof)).ok
    [text] = mailbox.wait(valetkey, "A new application was connected")
    [grant] = valetkey.cli("grant", "list")
    assert "Desktop" in text and link_in(text) == f"{valetkey.issuer}/credentials/{grant['id']}"


def test_a_4xx_is_tried_again(valetkey, mailbox):
    mailbox.refusals.append("451 4.7.1 Greylisted")
    valetkey.cli("user", "add", "member", "--email", MEMBER)
    [text] = mailbox.wait(valetkey, "You are invited to valetkey")
    [refused] = mailbox.refused
    assert (refused["Message-ID"], refused.get_content()) == (mailbox.mails[0]["Message-ID"], text)
    assert logged(valetkey, lambda entry: entry["state"] == "delivered")["attempts"] == 2


def test_a_550_is_given_up(valetkey, mailbox):
    mailbox.refusals.append("550 5.1.1 No such mailbox")
    valetkey.cli("user", "add", "member", "--email", MEMBER)
    entry = logged(valetkey, lambda entry: "outcome" in entry)
    assert (entry["state"], entry["attempts"]) == ("failed", 1) and "No such mailbox" in entry["outcome"]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """valetkey trusts `ours` and `other`, which are both in trusted.pem."""
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.crt", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    for authority in ("other", "ours", "unknown"):
        make(authority)
    for name, authority, host in [
        ("good", "ours", "IP:127.0.0.1"),
        ("untrusted", "unknown", "IP:127.0.0.1"),
        ("misnamed", "ours", "DNS:mail.test"),
    ]:
        leaf = ["-addext", f"subjectAltName={host}", "-addext", "basicConstraints=CA:FALSE"]
        make(name, "-CA", f"{authority}.crt", "-CAkey", f"{authority}.key", *leaf)
    (folder / "trusted.pem").write_text((folder / "other.crt").read_text() + (folder / "ours.crt").read_text())
    return folder


@contextmanager
def inviting_over(encryption, certificates, certificate):
    """Invites the member through a server that has this certificate, or with None no TLS."""
    options = {}
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / f"{certificate}.crt", certificates / f"{certificate}.key")
        options = {"ssl_context" if encryption == "tls" else "tls_context": context}
    trust = {"VALETKEY_EXTRA_CA_FILE": str(certificates / "trusted.pem")}
    with Mailbox().listening(**options) as mailbox, serving(env=trust) as valetkey:
        server = f"{quote(SENDER)}:{quote(SMTP_PASSWORD, safe='')}@127.0.0.1:{mailbox.port}"
        use_server(valetkey, f"smtps://{server}" if encryption == "tls" else f"smtp://{server}?tls=required")
        valetkey.cli("user", "add", "member", "--email", MEMBER)
        yield valetkey, mailbox
        shown = valetkey.program.output() + valetkey.text("mail", "show") + valetkey.text("mail", "log", "--json")
        assert SMTP_PASSWORD not in shown and quote(SMTP_PASSWORD, safe="") not in shown


@pytest.mark.parametrize("encryption", ["starttls", "tls"])
def test_it_signs_in_over_tls_with_a_private_authority(certificates, encryption):
    with inviting_over(encryption, certificates, "good") as (valetkey, mailbox):
        mailbox.wait(valetkey, "You are invited to valetkey")
        assert mailbox.logins == [(SENDER, SMTP_PASSWORD, True)]


@pytest.mark.parametrize(
    ("encryption", "certificate", "cause"),
    [
        ("starttls", "untrusted", "certificate"),
        ("tls", "untrusted", "certificate"),
        ("starttls", "misnamed", "certificate"),
        ("starttls", None, "STARTTLS"),
    ],
)
def test_a_server_that_cannot_prove_itself_gets_no_password_and_no_mail(certificates, encryption, certificate, cause):
    with inviting_over(encryption, certificates, certificate) as (valetkey, mailbox):
        entry = logged(valetkey, lambda entry: "outcome" in entry)
        assert entry["state"] == "pending" and cause in entry["outcome"]
        assert (mailbox.logins, mailbox.mails) == ([], [])
