"""The four settings that `valetkey resource add` prints. No message repeats a value, which may hold a password."""

import os
import re
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from ._errors import ConfigError

DEFAULT_PORTS = {"http": 80, "https": 443}


def setting(given: str | None, name: str) -> str:
    variable = f"VALETKEY_{name.upper()}"
    value = (os.environ.get(variable, "") if given is None else given).strip()
    if not value:
        raise ConfigError(f"set the environment variable {variable}" if given is None else f"{name} is empty")
    return value


def web_url(text: str, what: str) -> SplitResult:
    """Refuses what `urlsplit` would quietly repair, and what could not stand in a challenge's quoted string."""
    if not re.fullmatch(r"[!-~]+", text) or re.search(r'["\\#]', text):
        raise ConfigError(f"{what} must be ASCII, without spaces, quotes, backslashes or a fragment")
    try:
        url = urlsplit(text)
        _ = url.port
    except ValueError:
        raise ConfigError(f"{what} has an invalid host or port") from None
    if url.scheme not in DEFAULT_PORTS or not url.hostname:
        raise ConfigError(f"{what} must start with https:// or http:// and a host")
    if "@" in url.netloc:
        raise ConfigError(f"{what} must not hold a user name or password")
    return url


def origin(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.lower().removesuffix(f':{DEFAULT_PORTS[url.scheme]}')}"


def is_loopback(url: SplitResult) -> bool:
    try:
        return url.hostname == "localhost" or ip_address(url.hostname or "").is_loopback
    except ValueError:
        return False


def issuer_url(text: str) -> SplitResult:
    url = web_url(text, "the issuer")
    if url.path not in ("", "/") or "?" in text:
        raise ConfigError("the issuer must not have a path or a query")
    if url.scheme == "http" and not is_loopback(url):
        raise ConfigError("the issuer must be https unless its host is loopback")
    return url
