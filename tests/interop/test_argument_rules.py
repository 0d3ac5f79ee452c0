"""No path, URL or address passes a rule and then means something else to Python's or Node's parsers."""

import email
import email.policy
import email.utils
import itertools
import json
import ntpath
import posixpath
import random
import subprocess
import unicodedata
import urllib.parse

import httpx2
import pytest

from harness import serving

CATALOG = """
actions.posix = { level = "read", arguments.value.under = "/srv/docs" }
actions.windows = { level = "read", arguments.value.under = 'C:\\docs' }
actions.reach = { level = "read", arguments.value.domains = ["example.com"] }
"""
PATH_PARTS = ["/", "/", "\\", ".", "..", "a", "b.md", "%2e", "%2f", "%5c", "%25", "2e", " ", "\t", "?", ";", "．", "‥"]
URL_PARTS = ["example.com", "example.net", "/", "/", "\\", "@", "/@a", "%40", *":8.#?\t。℀["]
ADDRESS_PARTS = ["a", "b", "c", "+", "-", "'", ".", ", d@example.com", "@example.net", *',; <>"()%\n=']


@pytest.fixture(scope="module")
def passing(tmp_path_factory):
    """Makes texts from parts, and returns those that the action's rule allows."""
    (catalog := tmp_path_factory.mktemp("rules") / "catalog.toml").write_text(CATALOG)
    with serving() as valetkey:
        studio = valetkey.cli("resource", "add", "studio", "--uri", "https://studio.example", "--catalog", catalog)
        valetkey.add_user("member")
        key = valetkey.cli("key", "create", "--user", "member", "--resource", "studio", "--scope", "read")["key"]
        with httpx2.Client(base_url=valetkey.issuer, auth=(studio["client_id"], studio["client_secret"])) as client:

            def passing(action, frames, parts):
                choose = random.Random(0)
                middles = ["".join(choose.choices(parts, k=choose.randint(0, 5))) for _ in range(4000)]
                texts = {frame.format(middle) for frame, middle in zip(itertools.cycle(frames), middles)}
                questions = ({"token": key, "action": action, "arguments": {"value": text}} for text in sorted(texts))
                answers = ((it["arguments"]["value"], client.post("/v1/check", json=it).json()) for it in questions)
                allowed = [text for text, answer in answers if answer["allowed"]]
                assert 10 < len(allowed) < len(texts) * 0.9
                return allowed

            yield passing


def by_node(expression, texts):
    script = f"console.log(JSON.stringify(JSON.parse(fs.readFileSync(0, 'utf8')).map((text) => {expression})))"
    return json.loads(subprocess.check_output(["node", "--eval", script], input=json.dumps(texts), text=True))


def decodings(text):
    once = urllib.parse.unquote(text)
    return [text, once, urllib.parse.unquote(once), unicodedata.normalize("NFKC", text), text.strip()]


def test_a_path_stays_under_its_folder(passing):
    paths = [it for text in passing("posix", ["/srv/docs/{}", "/srv/docs{}"], PATH_PARTS) for it in decodings(text)]
    readings = [posixpath.normpath(path) for path in paths] + by_node("path.posix.resolve(text)", paths)
    readings += [urllib.parse.urlsplit(urllib.parse.urljoin("http://example.com", path)).path for path in paths]
    readings += by_node("new URL(text, 'http://example.com').pathname", paths)
    assert [path for path in readings if not f"{path}/".startswith("/srv/docs/")] == []


def test_a_windows_path_stays_under_its_folder(passing):
    paths = [it for text in passing("windows", ["C:\\docs\\{}", "C:/docs{}"], PATH_PARTS) for it in decodings(text)]
    readings = [ntpath.normpath(path) for path in paths] + by_node("path.win32.resolve(text)", paths)
    assert [path for path in readings if not f"{path}\\".startswith("C:\\docs\\")] == []


def test_a_url_leads_to_its_domain(passing):
    urls = passing("reach", ["https://example.com{}", "https://{}example.com/"], URL_PARTS)
    hosts = [urllib.parse.urlsplit(url).hostname for url in urls] + [httpx2.URL(url).host for url in urls]
    hosts += by_node("new URL(text).hostname", urls) + by_node("url.parse(text).hostname", urls)
    assert set(hosts) == {"example.com"}


def test_mail_goes_to_its_domain(passing):
    for text in passing("reach", ["a{}@example.com", "a@example.com{}", "A {}<a@example.com>"], ADDRESS_PARTS):
        message = email.message_from_string(f"To: {text}\n\n", policy=email.policy.default)
        domains = [address.domain for address in message["To"].addresses]
        domains += [address.rpartition("@")[2] for _, address in email.utils.getaddresses([text])]
        assert (message.keys(), set(domains)) == (["To"], {"example.com"}), text
