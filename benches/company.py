"""A database after 300 days at a large company: a million keys and ten million audit records, unevenly spread.

user0 is a pipeline. It has a fifth of the keys, which last a day, and of which it revokes half.
user1 has a tenth, which all still work. One of them, the busy key, is in a fifth of the audit records.
user2 has half of the oldest tenth, and is disabled. user8 has no access to studio, and user9 is paused.
The other keys last 90 days, so most have expired. One in ten of them is revoked.

studio has most keys and wiki three in ten. legacy is paused and archive small, and both have only old keys.
Nobody has used the resource vacant. Client 0 has half of the 100,000 grants.
"""

import json
import time
from dataclasses import dataclass

import calls
from instance import run_valetkey

from databases import Database

KEYS, GRANTS, RECORDS, USERS, CLIENTS, GROUPS = 1_000_000, 100_000, 10_000_000, 10_000, 2_000, 500
# The group `activity` has ten million.
CALLS = 500_000
DELETED_KEYS, DELETED_USERS = 50_000, 500
HOUR = 3_600_000
DAY = 24 * HOUR
# Less than audit_retention, so that nothing is swept.
SPAN = 300 * DAY
# Both are user1's, and are called "nightly build".
BUSY_KEY, ITS_NAMESAKE = 11, 21
RESOURCES = ("studio", "wiki", "legacy", "archive", "vacant")
LIMITS = json.dumps({"budget_period": "total", "auto_approve": 0})

# These are SQL, about the key with the number `k`.
OWNER = f"""CASE WHEN k % 5 = 0 THEN 0 WHEN k % 10 = 1 THEN 1 WHEN k < {KEYS // 10} AND k % 10 > 2 AND k % 10 < 9 THEN 2
    ELSE 3 + k / 10 * 7919 % {USERS - 3} END"""
NAME = f"""CASE WHEN k IN ({BUSY_KEY}, {ITS_NAMESAKE}) THEN 'nightly build' WHEN k % 10 = 9 THEN 'laptop'
    ELSE 'job ' || k END"""


def text(value: object) -> str:
    """As SQL. What is not a string becomes JSON."""
    return f"'{value if isinstance(value, str) else json.dumps(value)}'"


@dataclass
class Company:
    database: Database
    made_at: int
    resource_ids: dict[str, str]
    # The admin's, for the management API.
    key: str

    @classmethod
    def open(cls, database: Database) -> "Company":
        """Fills the database, unless an earlier run has."""
        if not (note := database.folder / "company.json").exists():
            company = cls.create(database)
            note.write_text(json.dumps([company.made_at, company.resource_ids, company.key]))
        return cls(database, *json.loads(note.read_text()))

    @classmethod
    def create(cls, database: Database) -> "Company":
        database.folder.mkdir(parents=True)
        variables, ids = database.create(), {}
        run_valetkey(variables, "user", "add", "admin", "--admin", "--password-stdin")
        for name in RESOURCES:
            added = run_valetkey(variables, "resource", "add", name, "--uri", f"https://{name}.example/mcp")
            ids[name] = added["client_id"]
        run_valetkey(variables, "resource", "pause", "legacy")
        key = run_valetkey(variables, "key", "create", "--user", "admin", "--resource", "valetkey", "--scope", "read")
        company = cls(database, int(time.time() * 1000), ids, key["key"])
        company.add_people()
        company.add_credentials()
        company.add_audit_records()
        company.add_usage()
        company.add_messages()
        calls.fill(database, company.made_at, CALLS)
        database.settle()
        return company

    def id(self, prefix: str, number: int) -> str:
        """A key's, a grant's and an audit record's begins with a time that follows from its number."""
        count = {"key": KEYS, "grt": GRANTS, "evt": RECORDS}.get(prefix)
        time = self.made_at - SPAN + number * (SPAN // count) if count else self.made_at
        return f"{prefix}_{time:012x}{number:016x}"

    def time_of(self, number: str, count: int, span: int = SPAN) -> str:
        return f"({self.made_at - span} + CAST({number} AS BIGINT) * {span // count})"

    def numbered(self, prefix: str, number: object) -> str:
        return self.database.id(prefix, self.made_at, number)

    def key_id(self, number: str) -> str:
        return self.database.id("key", self.time_of(number, KEYS), number)

    def resource_of_key(self) -> str:
        studio, wiki, legacy, archive, _ = (text(self.resource_ids[name]) for name in RESOURCES)
        return f"""CASE WHEN k < {KEYS // 2} AND k % 1000 = 502 THEN {archive}
            WHEN k < {KEYS // 2} AND k % 7 = 0 THEN {legacy} WHEN k % 10 IN (2, 4, 6) THEN {wiki} ELSE {studio} END"""

    def add_people(self) -> None:
        fill, user, now = self.database.fill, self.numbered("usr", "i"), self.made_at
        password = "(SELECT password_hash FROM users WHERE name = 'admin')"
        names = {"name": "'user' || i", "folded_name": "'user' || i"}
        mail = {"email": "'user' || i || '@example.com'", "folded_email": "'user' || i || '@example.com'"}
        state = {"role": "'member'", "password_hash": password, "disabled": "i = 2", "refused": "i = 9"}
        fill("users", USERS, {"id": user, "created_at": now - SPAN} | names | mail | state)

        metadata = text({"redirect_uris": [], "grant_types": [], "auth_methods": ["none"]})
        names = {"name": "'client ' || i", "folded_name": "'client ' || i"}
        origin = "CASE WHEN i < 5 THEN 'admin' ELSE 'registration' END"
        client = {"id": self.numbered("cli", "i"), "origin": origin, "metadata": metadata, "granted": "TRUE"}
        fill("clients", CLIENTS, client | names | {"created_at": now - SPAN})

        names = {"name": "'team' || i", "folded_name": "'team' || i"}
        fill(
            "user_groups", GROUPS, {"id": self.numbered("grp", "i"), "makes_admins": "FALSE", "created_at": now} | names
        )
        # Everybody is in team0, and in four others.
        group = self.numbered("grp", f"CASE WHEN i % 5 = 0 THEN 0 ELSE 1 + i % {GROUPS - 1} END")
        fill("group_members", 5 * USERS, {"group_id": group, "user_id": self.numbered("usr", "i / 5")})
        reads, is_shut_out = (text(f'{{"level":{level},"toolsets":"all"}}') for level in ('"read"', "null"))
        studio, wiki = text(self.resource_ids["studio"]), text(self.resource_ids["wiki"])
        fill("group_access", GROUPS, {"group_id": self.numbered("grp", "i"), "resource_id": wiki, "access": reads})
        access = f"CASE WHEN i = 0 THEN {is_shut_out} ELSE {reads} END"
        exception = {"user_id": self.numbered("usr", "8 + i * 40"), "resource_id": studio, "access": access}
        fill("access_exceptions", 200, exception)

    def add_credentials(self) -> None:
        grant_id = self.database.id("grt", "made", "k")
        columns = {
            "id": "own_id",
            "lineage": "own_id",
            "kind": "CASE WHEN is_key THEN 'key' ELSE 'grant' END",
            "name": "label",
            "search_text": "label || ' ' || COALESCE(ending, '')",
            "hint": "ending",
            "user_id": self.numbered("usr", "owner"),
            "resource_id": self.resource_of_key(),
            "client_id": f"CASE WHEN NOT is_key THEN {self.numbered('cli', 'client')} END",
            "scope": "'read create'",
            "toolsets": "'\"all\"'",
            "limits": text(LIMITS),
            "created_at": "made",
            "expires_at": f"made + CASE WHEN owner = 0 THEN {DAY} WHEN owner < 3 THEN {365 * DAY} ELSE {90 * DAY} END",
            "idle_until": f"CASE WHEN NOT is_key THEN made + {60 * DAY} END",
            "revoked_at": "CASE WHEN owner = 0 AND k % 2 = 0 OR owner > 2 AND k % 11 = 3 THEN made END",
            "last_used_at": f"CASE WHEN k % 13 <> 7 THEN made + ({self.made_at} - made) * (k % 4) / 4 END",
        }
        self.database.fill(
            "credentials",
            GRANTS + KEYS,
            columns,
            is_key=f"i >= {GRANTS}",
            k=f"CASE WHEN is_key THEN i - {GRANTS} ELSE i END",
            made=f"CASE WHEN is_key THEN {self.time_of('k', KEYS)} ELSE {self.time_of('k', GRANTS)} END",
            own_id=f"CASE WHEN is_key THEN {self.key_id('k')} ELSE {grant_id} END",
            owner=f"CASE WHEN is_key THEN {OWNER} ELSE 3 + k % {USERS - 3} END",
            client=f"CASE WHEN k % 2 = 0 THEN 0 ELSE k % {CLIENTS} END",
            label=f"CASE WHEN is_key THEN {NAME} ELSE 'client ' || client END",
            ending=f"CASE WHEN is_key THEN {self.database.hex('k * 7919 % 65536', 4)} END",
        )

    def add_audit_records(self) -> None:
        """Six in ten are calls. A user is deleted with 100 keys now and then, and the last week has 2,000 refusals."""
        turn, keys_each = RECORDS // DELETED_USERS, DELETED_KEYS // DELETED_USERS
        event = f"""CASE WHEN i % {turn} < {keys_each} THEN 'key.deleted'
            WHEN i % {turn} = {keys_each} THEN 'user.deleted'
            WHEN i < {RECORDS // 10} AND i % 100000 = 777 THEN 'setting.changed'
            WHEN i >= {RECORDS - 200_000} AND i % 100 = 58 THEN 'oauth.refused'
            WHEN i % 10 = 0 THEN 'key.created' WHEN i % 50 = 3 THEN 'key.revoked' WHEN i % 100 = 13 THEN 'grant.created'
            WHEN i % 10 IN (3, 6, 9) THEN 'user.signed_in' ELSE 'action.called' END"""
        key = f"""CASE WHEN what <> 'action.called' OR i < 100000 THEN i / 10 WHEN i % 10 < 3 THEN {BUSY_KEY}
            ELSE i / 10 - i * 7919 % 9973 END"""
        deleted = {"user_name": "former", "resource_name": "studio", "scope": "read", "toolsets": "all"}
        deleted_key = json.dumps(
            deleted | {"limits": json.loads(LIMITS), "created_at": "2020-01-01T00:00:00Z", "spent": 0}
        )
        refusal = json.dumps({"endpoint": "token", "error": "invalid_grant", "cause": "the grant has been revoked"})
        detail = f"""CASE what WHEN 'action.called' THEN '{{"action":"tool_' || (i % 97) || '"}}'
            WHEN 'key.deleted' THEN '{{"name":"old job ' || i || '",{deleted_key[1:]}'
            WHEN 'user.deleted' THEN '{{"name":"former' || (i / {turn}) || '"}}'
            WHEN 'oauth.refused' THEN '{{"client_name":"client ' || client || '",{refusal[1:]}' ELSE '{{}}' END"""
        by_client, by_user = "what IN ('grant.created', 'oauth.refused')", "what IN ('action.called', 'user.signed_in')"
        has_key = "what IN ('action.called', 'key.created', 'key.revoked')"
        columns = {
            "id": self.database.id("evt", "at", "i"),
            "at": "at",
            "event": "what",
            "actor": f"CASE WHEN {by_user} THEN 'user' || owner WHEN {by_client} THEN '(client)' ELSE '(operator)' END",
            "actor_id": f"CASE WHEN {by_user} THEN {self.numbered('usr', 'owner')} END",
            "address": f"CASE WHEN {by_user} OR {by_client} THEN '192.0.2.' || (i % 251) END",
            "user_id": f"""CASE WHEN what NOT IN ('setting.changed', 'oauth.refused')
                THEN {self.numbered("usr", "owner")} END""",
            "resource_id": f"""CASE WHEN {has_key} OR what IN ('key.deleted', 'grant.created')
                THEN {self.resource_of_key()} END""",
            "client_id": f"""CASE WHEN {by_client} OR what = 'action.called' AND i % 10 = 8
                THEN {self.numbered("cli", "client")} END""",
            "credential_id": f"""CASE WHEN {has_key} THEN {self.key_id("k")}
                WHEN what = 'key.deleted' THEN {self.numbered("key", "i")} END""",
            "detail": detail,
            "deleted_name": "CASE WHEN what = 'key.deleted' THEN 'old job ' || i END",
        }
        self.database.fill(
            "audit",
            RECORDS,
            columns,
            at=self.time_of("i", RECORDS),
            what=event,
            k=key,
            owner=f"CASE WHEN what IN ('key.deleted', 'user.deleted') THEN {USERS} + i / {turn} ELSE {OWNER} END",
            client=f"""CASE WHEN i / 100 % 2 = 0 THEN 0 WHEN what = 'oauth.refused' THEN i / 100 % 100
                ELSE i / 100 % {CLIENTS} END""",
        )

    def add_usage(self) -> None:
        """The busy key has called five actions in every hour, and paid 100,000 times. 200,000 others were used in the
        last week, and one in ten of them was refused."""
        fill, hours, busy = self.database.fill, SPAN // HOUR, text(self.id("key", BUSY_KEY))
        last_hour, is_busy = self.made_at // HOUR * HOUR, f"i < {5 * hours}"
        usage = {
            "credential_id": f"CASE WHEN {is_busy} THEN {busy} ELSE {self.key_id(f'({KEYS} - i)')} END",
            "hour": f"{last_hour} - {HOUR} * CASE WHEN {is_busy} THEN i / 5 ELSE i % 168 END",
            "action": "'tool_' || (i % 5)",
            "outcome": """CASE WHEN i % 1000 = 3 THEN 'blocked_action' WHEN i % 10 = 3 THEN 'rate_limited'
                ELSE 'allowed' END""",
            "calls": "1 + i % 9",
        }
        fill("usage", 5 * hours + 200_000, usage)
        studio, wiki = text(self.resource_ids["studio"]), text(self.resource_ids["wiki"])
        totals = {
            "hour": f"{last_hour} - {HOUR} * (i / 2)",
            "resource_id": f"CASE WHEN i % 2 = 0 THEN {studio} ELSE {wiki} END",
        }
        fill("usage_totals", 2 * hours, totals | {"allowed": 1000, "refused": 10})
        fill("spenders", 1, {"lineage": busy, "spent": 100_000})
        at = self.time_of("i", 100_000)
        charge = {"id": self.database.id("chg", at, "i"), "lineage": busy, "credential_id": busy, "resource_id": studio}
        paid = {"action": "'tool_1'", "quoted": 1, "amount": 1, "request": "(SELECT fingerprint FROM secrets LIMIT 1)"}
        fill("charges", 100_000, charge | paid | {"created_at": at})

    def add_messages(self) -> None:
        """user0 has 100,000 unread notices, which a webhook got too. 2,000 calls of user1 wait for approval."""
        fill, count, owner = self.database.fill, 100_000, text(self.id("usr", 0))
        at = self.time_of("i", count, 20 * DAY)
        notice, data = (
            self.database.id("ntc", at, "i"),
            text({"credential": "job", "user": "user0", "resource": "studio"}),
        )
        fill("notices", count, {"id": notice, "kind": "'key.created'", "at": at, "user_id": owner, "data": data})
        fill("inbox", count, {"user_id": owner, "notice_id": notice})
        self.database.run("UPDATE notices SET priority = NULL WHERE priority IS NOT NULL")
        # It has no target, so nothing can be sent.
        webhook = {"id": self.numbered("whk", "i"), "name": "'chat'", "origin": "'https://chat.example'"}
        fill("webhooks", 1, webhook | {"events": "'[]'", "format": "'json'", "created_at": self.made_at})
        delivery = {"id": self.database.id("msg", at, "i"), "webhook_id": "(SELECT id FROM webhooks)", "created_at": at}
        fill("deliveries", count, delivery | {"kind": "'key.created'", "state": "'delivered'", "attempts": 1})
        approval = {"id": self.numbered("apr", "i"), "credential_id": self.key_id(f"({KEYS - 9} - 10 * i)")}
        fill(
            "approvals",
            2_000,
            approval | {"action": "'tool_1'", "state": "'pending'", "expires_at": self.made_at + 7 * DAY},
        )
