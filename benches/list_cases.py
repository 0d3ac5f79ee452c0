"""Each list with its filters, and what it must show. company.py says who has what."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from company import BUSY_KEY, DAY, GRANTS, KEYS, RECORDS, SPAN, Company

# Among expectations: the list has some row, or none.
SOME, NONE = "some", "none"


@dataclass
class Case:
    user: str
    path: str
    marker: str
    finds: bool = True
    query: dict[str, str] = field(default_factory=dict)
    status: int = 200

    def __str__(self) -> str:
        query = "&".join(map("=".join, self.query.items()))
        address = f"{self.path}?{query}".rstrip("?")
        shortened = re.sub(r"_[0-9a-f]{12}([0-9a-f]{16})", lambda id: f"_{int(id[1], 16)}", address)
        return f"{self.user}: {shortened}"


def each(user: str, path: str, row: str, expectations: dict[str, str]) -> Iterator[Case]:
    """For each query, a text that the answer must have. Every row has the text `row`."""
    for query, expected in expectations.items():
        marker = row if expected in (SOME, NONE) else expected
        yield Case(user, path, marker, expected != NONE, dict(parse_qsl(query)))


def day_of(company: Company, share: float) -> str:
    return datetime.fromtimestamp((company.made_at - SPAN * (1 - share) + DAY) / 1000, UTC).date().isoformat()


def credentials(company: Company) -> Iterator[Case]:
    def key(number: int) -> str:
        return company.id("key", number)

    popular, rare = company.id("cli", 0), company.id("cli", 7)
    expectations = {
        "": key(KEYS - 1),
        f"after={key(1000)}": key(999),
        f"q={key(1002)}": 'data-id="' + key(1002),
        "q=job": key(KEYS - 2),
        "q=nightly": key(BUSY_KEY),
        f"q={500_002 * 7919 % 65536:04x}": key(500_002),
        "q=nowhere": NONE,
        "q=nowhere&user=user0": NONE,
        "q=nowhere&user=user7": NONE,
        "q=nowhere&resource=studio": NONE,
        "q=nowhere&state=active": NONE,
        "q=nowhere&state=revoked": NONE,
        "q=nowhere&state=expiring": NONE,
        "q=nowhere&state=unused": NONE,
        "q=laptop&kind=grant": NONE,
        "kind=key": key(KEYS - 1),
        "kind=grant": company.id("grt", GRANTS - 1),
        "user=user0": key(KEYS - 5),
        f"user=user0&after={key(1000)}": key(995),
        "user=user0&state=active": SOME,
        "user=user0&state=unused": NONE,
        "user=user0&resource=wiki": NONE,
        "user=user0&kind=grant": NONE,
        "user=user1&state=expired": NONE,
        "user=user1&state=revoked": NONE,
        "user=user1&state=expiring": NONE,
        "user=user2": key(KEYS // 10 - 2),
        "user=user2&state=active": NONE,
        "user=user7": SOME,
        "user=user7&resource=studio&state=active": SOME,
        "user=user7&state=unused": SOME,
        "user=admin&resource=studio": NONE,
        "resource=studio": key(KEYS - 1),
        "resource=studio&state=expired": SOME,
        "resource=studio&state=revoked": SOME,
        "resource=legacy": SOME,
        "resource=legacy&state=active": NONE,
        "resource=legacy&state=expiring": NONE,
        "resource=archive": SOME,
        "resource=archive&kind=key": key(KEYS // 2 - 498),
        "resource=archive&state=expiring": NONE,
        "resource=vacant": NONE,
        f"client={popular}": company.id("grt", GRANTS - 2),
        f"client={popular}&user=user7": SOME,
        f"client={popular}&state=expired": SOME,
        f"client={popular}&resource=vacant": NONE,
        f"client={rare}": SOME,
        "state=held": NONE,
        "state=issuer_changed": NONE,
        f"state=expiring&after={key(KEYS * 74 // 100 + 2)}": SOME,
        f"state=unused&after={key(KEYS // 2 + 1)}": SOME,
    }
    for state in "active expired revoked expiring unused resource_paused owner_disabled owner_paused no_access".split():
        expectations[f"state={state}"] = SOME
    yield from each("admin", "/admin/credentials", "<tr data-id=", expectations)
    for holder in ["user=user0", "user=user1", "user=user2", f"client={popular}", "resource=studio", "resource=legacy"]:
        yield from each("admin", "/admin/credentials/revoke-all", "active credential", {holder: SOME})

    own = 'href="/credentials/'
    yield from each("user0", "/keys", own, {"": key(KEYS - 5), "state=active": SOME, f"after={key(1000)}": key(995)})
    yield from each("user0", "/keys", own, {f"state=active&after={key(KEYS * 9 // 10)}": NONE})
    yield from each("user0", "/applications", own, {"": NONE})
    yield from each("user1", "/keys", own, {"state=active": key(KEYS - 9)})
    for path in ["/keys", "/applications"]:
        yield from each("user7", path, own, {"": SOME, "state=active": SOME})

    expectations = {"": SOME, "kind=grant": SOME, "search=nightly": key(BUSY_KEY), "search=nowhere": NONE}
    expectations |= {"user=user2": SOME, "resource=archive": SOME, "state=expired": SOME, "state=no_access": SOME}
    yield from each("admin", "/v1/credentials", '"scope"', expectations)
    yield from each("user0", "/webmcp/list_credentials", "last_used_at", {"": SOME, "search=nowhere": NONE})


def audit(company: Company) -> Iterator[Case]:
    busy, popular, rare = company.id("key", BUSY_KEY), company.id("cli", 0), company.id("cli", 7)
    long_ago, deep = day_of(company, 0.3), company.id("evt", 1000)
    common = {
        "": SOME,
        "event=action.called": SOME,
        "event=setting.changed": SOME,
        "event=key.deleted": "old job",
        "event=client.deleted": NONE,
        "user=user0": SOME,
        "user=user2": SOME,
        "user=user7": SOME,
        "user=former3": "old job",
        "user=user0&event=setting.changed": NONE,
        "user=user1&event=key.deleted": NONE,
        "user=user7&event=action.called&resource=studio": SOME,
        "user=user0&resource=wiki": NONE,
        "resource=studio": SOME,
        "resource=legacy": SOME,
        "resource=archive": SOME,
        "resource=vacant&event=action.called": NONE,
        "resource=studio&event=user.signed_in": NONE,
        f"credential={busy}": SOME,
        f"credential={busy}&event=key.created": SOME,
        f"credential={busy}&event=key.revoked": NONE,
        "credential=nightly build": busy,
        "credential=nightly build&event=key.created": busy,
        "credential=job 1002": company.id("key", 1002),
        "credential=old job 5": company.id("key", 5)[-16:],
        f"since={long_ago}": SOME,
        f"until={long_ago}": SOME,
        f"since={long_ago}&until={long_ago}&user=user0": SOME,
        "since=7d&user=user2": NONE,
    }
    in_console = {
        f"after={deep}": SOME,
        f"after={deep}&event=action.called": SOME,
        f"after={company.id('evt', RECORDS // 2)}&user=user1&resource=studio": SOME,
        "actor=user1": SOME,
        "actor=user2": SOME,
        "actor=operator": SOME,
        "actor=nobody": NONE,
        "actor=operator&user=user7": SOME,
        "actor=user0&user=user1": NONE,
        f"client={popular}": SOME,
        f"client={rare}": SOME,
        f"client={popular}&event=oauth.refused": SOME,
        f"client={popular}&user=user7": SOME,
    }
    yield from each("admin", "/admin/audit", 'class="stack log"', common | in_console)
    yield from each("admin", "/v1/audit-events", '"sentence"', common)
    yield Case("admin", "/admin/audit", "give an id", query={"credential": "laptop"}, status=400)
    yield Case("admin", "/admin/audit", "has the name or id", query={"credential": "nowhere"}, status=400)


def calls(company: Company) -> Iterator[Case]:
    key, day = f"key_{company.made_at:012x}{77:016x}", day_of(company, 0.85)
    own = {
        "": SOME,
        "resource=studio": SOME,
        "action=tool_7": SOME,
        "action=absent": NONE,
        "outcome=ok": SOME,
        "level=read": SOME,
        "resource=archive&level=create": NONE,
        f"since={day}&until={day}": SOME,
    }
    everybodys = own | {
        "user=user0": SOME,
        "user=user7": SOME,
        f"credential={key}": SOME,
        "credential=Job 77": SOME,
        "client=Job 77": SOME,
        "uri=file:///9": SOME,
        "outcome=refused": SOME,
        "level=create": SOME,
        "user=user1&action=resources/read": SOME,
        "level=create&action=resources/read": NONE,
    }
    deep = {f"after=call_{company.made_at - 60 * DAY:012x}{0:016x}": SOME}
    yield from each("user1", "/activity", 'class="sentence"', own | deep)
    yield from each("admin", "/admin/activity", 'class="sentence"', everybodys | deep)
    yield from each("admin", "/v1/calls", '"outcome"', everybodys)
    yield from each("admin", "/v1/calls/summary", '"action"', {"": SOME, "user=user1&outcome=ok": SOME})
    yield from each("user1", "/webmcp/list_calls", "tool_", {"": SOME, "action=absent": NONE})


def people(company: Company) -> Iterator[Case]:
    users = {
        "": "user1000",
        "q=user9999": "user9999@",
        "q=example.com": SOME,
        "q=nowhere": NONE,
        "after=user9990": SOME,
    }
    users |= {"role=admin": SOME, "role=service": NONE, "state=disabled": "user2@", "state=enabled&role=member": SOME}
    yield from each("admin", "/admin/users", 'href="/admin/users/usr_', users)
    clients = {"": "client 1999", "q=client 7": "client 799", "q=nowhere": NONE, "origin=admin": "client 4"}
    clients |= {"origin=pinned": NONE, f"after={company.id('cli', 9)}": "client 8"}
    yield from each("admin", "/admin/clients", 'href="/admin/clients/show', clients)
    groups = {"": "team0", "q=team49": "team499", "q=nowhere": NONE, "after=team98": "team99"}
    yield from each("admin", "/admin/groups", 'href="/admin/groups/grp_', groups)
    yield from each("admin", "/admin/groups/team0", 'href="/admin/users/usr_', {"": SOME, "after=user9990": "user9999"})
    for number in (0, 7):
        yield from each("admin", "/admin/clients/show", "active grant", {f"id={company.id('cli', number)}": SOME})


def pages(company: Company) -> Iterator[Case]:
    """Those with a list that has no filters, or with counts."""
    busy = company.id("key", BUSY_KEY)
    for user, path, marker in [
        ("admin", "/admin", "tried a blocked action"),
        ("admin", "/admin/failures", "invalid_grant"),
        *(("admin", f"/admin/users/user{number}", 'href="/credentials/') for number in (0, 1, 2, 7)),
        ("admin", "/admin/groups/team7", "wiki"),
        ("admin", "/admin/resources", "archive"),
        *(("admin", f"/admin/resources/{name}", f"{name}.example") for name in ("studio", "legacy", "vacant")),
        ("admin", "/admin/resources/studio/access", "user7968"),
        ("admin", "/admin/resources/wiki/access", "team499"),
        ("admin", "/admin/resources/studio/tools", "studio"),
        ("admin", "/admin/resources/studio/delete", "active credential"),
        ("admin", "/admin/providers", "Providers"),
        ("admin", "/admin/notifications", "chat.example"),
        ("admin", "/admin/webhooks/chat", "key.created"),
        ("admin", f"/credentials/{company.id('key', 1002)}", "job 1002"),
        ("admin", f"/credentials/key_{company.made_at:012x}{5:016x}", "old job 5"),
        ("admin", f"/v1/credentials/{busy}", "nightly build"),
        ("admin", "/v1/resources", "archive"),
        ("user1", f"/credentials/{busy}", "tool_4"),
        ("user1", "/approvals", 'href="/approvals/apr_'),
        ("user7", "/approvals", "Approvals"),
        ("user0", "/notices", "studio"),
        ("user0", "/account", "user0"),
        ("user0", "/connections", "Connections"),
        *((user, "/connect", "studio.example") for user in ("user0", "user1", "user7")),
        ("user1", "/webmcp", "list_credentials"),
        ("user1", "/webmcp/list_approvals", "tool_1"),
    ]:
        yield Case(user, path, marker)
    yield Case("user1", "/webmcp/show_credential", "nightly build", query={"id": busy})
    yield Case("user1", "/webmcp/explain_refusal", "tool_1", query={"id": busy, "action": "tool_1"})
    yield Case("admin", "/admin", "tried a blocked action", query={"range": "month"})
    long_ago = f"{company.made_at - 19 * DAY:012x}{0:016x}"
    yield Case("user0", "/notices", "studio", query={"after": f"ntc_{long_ago}"})
    yield Case("admin", "/admin/webhooks/chat", "key.created", query={"after": f"msg_{long_ago}"})


def cases(company: Company) -> Iterator[Case]:
    for group in (credentials, audit, calls, people, pages):
        yield from group(company)
