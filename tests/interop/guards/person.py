"""A person who fills in the console's forms. Other tests do that in a browser, which is too slow for every case."""

import re
import secrets
from html import unescape

import httpx2

from dpop import DpopKey, hashed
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

    def token(self, resource: str, level: str, key: DpopKey | None = None) -> str:
        """An access token, from a consent to that level. With a key, it is bound to that."""
        verifier = secrets.token_urlsafe(32)
        challenge = hashed(verifier)
        client = {"client_id": self.client_id, "redirect_uri": CALLBACK, "resource": resource}
        asked = {"response_type": "code", "scope": level, "code_challenge": challenge, "code_challenge_method": "S256"}
        callback = self.submit(httpx2.URL("/authorize", params=client | asked), level=level, decision="allow")
        grant = {"grant_type": "authorization_code", "code": callback.params["code"], "code_verifier": verifier}
        if not key:
            return self.http.post("/token", data=client | grant).raise_for_status().json()["access_token"]

        def redeem(nonce: str | None) -> httpx2.Response:
            proof = key.proof("POST", str(self.http.base_url.join("/token")), nonce=nonce)
            return self.http.post("/token", data=client | grant, headers={"DPoP": proof})

        return redeem(redeem(None).headers["DPoP-Nonce"]).raise_for_status().json()["access_token"]
