"""A person who fills in the console's forms. Other tests do that in a browser, which is too slow for every case."""

import re
import secrets
from base64 import urlsafe_b64encode
from hashlib import sha256
from html import unescape

import httpx2

from harness import PASSWORD, PATIENCE_SECONDS, Valetkey

# Nothing goes there: the code is read from the redirect.
CALLBACK = "http://127.0.0.1/callback"


class Person:
    def __init__(self, valetkey: Valetkey, name: str):
        self.name, self.id = name, valetkey.add_user(name)["id"]
        self.client_id = valetkey.cli("client", "add", "cases", "--public", "--redirect-uri", CALLBACK)["client_id"]
        self.http = httpx2.Client(base_url=valetkey.issuer, timeout=PATIENCE_SECONDS)
        self.submit("/login", username=name, password=PASSWORD)

    def close(self) -> None:
        self.http.close()

    def submit(self, url: str | httpx2.URL, **fields: str) -> httpx2.URL:
        """Sends a page's form with its hidden fields, and gives the URL that it leads to."""
        page = self.http.get(url, follow_redirects=True).raise_for_status()
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
        answer = self.http.post(page.url, data={name: unescape(value) for name, value in hidden} | fields)
        assert answer.is_redirect, answer.text
        return httpx2.URL(answer.headers["location"])

    def token(self, resource: str, level: str) -> str:
        """An access token, from a consent to that level."""
        verifier = secrets.token_urlsafe(32)
        challenge = urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")
        client = {"client_id": self.client_id, "redirect_uri": CALLBACK, "resource": resource}
        asked = {"response_type": "code", "scope": level, "code_challenge": challenge, "code_challenge_method": "S256"}
        callback = self.submit(httpx2.URL("/authorize", params=client | asked), level=level, decision="allow")
        grant = {"grant_type": "authorization_code", "code": callback.params["code"], "code_verifier": verifier}
        return self.http.post("/token", data=client | grant).raise_for_status().json()["access_token"]
