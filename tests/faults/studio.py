"""A resource, a client and a person with a browser. Each step goes to whichever node the test names."""

import html
import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from secrets import token_hex
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlencode, urlsplit

from harness import PASSWORD
from nodes import Deployment, Node, Reply, Undecided
from waiting import eventually

REDIRECT_URI = "http://127.0.0.1:7777/callback"
# The example pair of RFC 7636, appendix B.
VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"

Result = TypeVar("Result")


class Verdict(Enum):
    ALLOWED = "allowed"
    REFUSED = "refused"
    UNDECIDED = "503"

    @classmethod
    def of(cls, reply: Reply) -> "Verdict":
        """Of a check or an introspection."""
        if reply.status == 503:
            assert "Retry-After" in reply.headers
            return cls.UNDECIDED
        answer = reply.json()
        return cls.ALLOWED if answer["allowed" if "allowed" in answer else "active"] else cls.REFUSED


@dataclass(frozen=True)
class Key:
    id: str
    secret: str


def patiently(step: Callable[[], Result]) -> Result:
    """Repeats a step after a 503, as a client should."""

    def attempt() -> list[Result]:
        try:
            return [step()]
        except Undecided:
            return []

    return eventually("an answer other than 503", attempt)[0]


class Studio:
    def __init__(self, deployment: Deployment, location: tuple[str, ...] = ("--uri", "https://studio.test")) -> None:
        deployment.cli("user", "add", "member", "--password-stdin", stdin=PASSWORD)
        resource = deployment.cli("resource", "add", "studio", "--access", "create", *location)
        pair = f"{resource['client_id']}:{resource['client_secret']}"
        self.as_resource = {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
        self.resource: dict[str, str] = resource
        self.uri: str = resource["uri"]
        self.client_id = ""
        self.cookies: dict[str, str] = {}
        self.csrf = ""

    def join(self, node: Node) -> "Studio":
        patiently(lambda: self.register(node))
        patiently(lambda: self.sign_in(node, node))
        return self

    # What the resource does.

    def check(self, node: Node, token: str) -> Verdict:
        return Verdict.of(node.send("/v1/check", body={"token": token}, headers=self.as_resource))

    def introspect(self, node: Node, token: str) -> Verdict:
        return Verdict.of(node.send("/introspect", form={"token": token}, headers=self.as_resource))

    def decide(self, node: Node, token: str, **call: Any) -> Any:
        """The answer to a check, once there is one."""
        return patiently(lambda: node.send("/v1/check", body={"token": token, **call}, headers=self.as_resource).json())

    # What the client does.

    def register(self, node: Node) -> None:
        grants = ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"]
        metadata = {"redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none", "grant_types": grants}
        self.client_id = find(r'"client_id":"(\w+)"', node.send("/register", body=metadata).expect(201))

    def post(self, node: Node, path: str, **form: str) -> Reply:
        return node.send(path, form={"client_id": self.client_id, **form})

    def redeem(self, node: Node, code: str) -> Reply:
        proof = {"code": code, "code_verifier": VERIFIER, "redirect_uri": REDIRECT_URI}
        return self.post(node, "/token", grant_type="authorization_code", **proof)

    def refresh(self, node: Node, token: str) -> Reply:
        return self.post(node, "/token", grant_type="refresh_token", refresh_token=token)

    def revoke(self, node: Node, token: str) -> None:
        self.post(node, "/revoke", token=token).expect(200)

    def grant(self, node: Node) -> Any:
        """The whole code flow, and its tokens."""
        return self.redeem(node, self.consent(node, node)).json()

    # What the person does.

    def browse(self, node: Node, path: str, form: dict[str, str] | None = None) -> Reply:
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        reply = node.send(path, form=form, headers={"Cookie": cookies})
        received = (line.split(";")[0].split("=", 1) for line in reply.headers.get_all("Set-Cookie", []))
        # Replaced and not changed, since other threads may be reading it.
        self.cookies = self.cookies | dict(received)
        return reply

    def submit(self, shown_by: Node, sent_to: Node, path: str, **fields: str) -> Reply:
        """Opens a page at one node, and sends its form to another."""
        page = self.browse(shown_by, path).expect(200).text
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page)
        return self.browse(sent_to, path, {name: html.unescape(value) for name, value in hidden} | fields)

    def sign_in(self, shown_by: Node, sent_to: Node) -> None:
        self.submit(shown_by, sent_to, "/login", username="member", password=PASSWORD).expect(303)
        self.csrf = find(r'name="csrf" value="(\w+)"', self.browse(shown_by, "/keys").expect(200))

    def consent(self, shown_by: Node, sent_to: Node) -> str:
        request = {"response_type": "code", "client_id": self.client_id, "redirect_uri": REDIRECT_URI}
        request |= {"code_challenge": CHALLENGE, "code_challenge_method": "S256", "resource": self.uri}
        answer = self.submit(shown_by, sent_to, f"/authorize?{urlencode(request)}", level="create", decision="allow")
        parameters = parse_qs(urlsplit(answer.expect(303).headers["Location"]).query)
        if parameters.get("error") == ["temporarily_unavailable"]:
            raise Undecided(parameters)
        return parameters["code"][0]

    def create_key(self, node: Node, **terms: str) -> Key:
        form = {"csrf": self.csrf + token_hex(8), "resource": "studio", "level": "create", "expires": "1d", **terms}
        page = self.browse(node, "/keys/new", form | {"once": token_hex(16)}).expect(200)
        return Key(find(r"/credentials/(key_\w+)", page), find(r"(vk_key_[0-9a-f]{72})", page))

    def press_revoke(self, node: Node, key: Key) -> None:
        self.browse(node, f"/credentials/{key.id}/revoke", {"csrf": self.csrf + token_hex(8)}).expect(303)


def find(pattern: str, reply: Reply) -> str:
    found = re.search(pattern, reply.text)
    assert found, f"no {pattern} in {reply.text}"
    return found[1]
