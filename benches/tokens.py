"""The groups about OAuth's endpoints."""

import peers
from bench import DATABASES, Bench, access_tokens, peer, peer_clients
from client import refresh_bodies
from instance import IN_USE
from load import FORM, Work
from programs import Server

# A grant may be refreshed 120 times a minute.
GRANTS = 1_500


def introspect(bench: Bench) -> None:
    """/introspect of an access token, beside oidc-provider"""

    def work(server: Server, path: str, asker: str, clients: list[str]) -> Work:
        requests = [(asker, f"token={token}") for token in access_tokens(server, clients)]
        return Work(path, FORM, '"active":true', requests, recorded_in="usage")

    instance, their_clients = bench.fill(), peer_clients()
    clients, provider = instance.add_machine_clients(), peers.oidc_provider(IN_USE, "opaque")
    ours, theirs = bench.compare(
        bench.ours("introspect", instance, lambda it: work(it, "/introspect", instance.as_resource, clients)),
        peer(
            "oidc-provider, introspect",
            provider,
            lambda it: work(it, "/token/introspection", their_clients[0], their_clients),
        ),
    )
    bench.report.speed(ours, theirs, 8)


def issue(bench: Bench) -> None:
    """ES256 tokens by client credentials, beside oidc-provider"""

    def work(clients: list[str]) -> Work:
        return Work("/token", FORM, '"access_token":"eyJ', [(it, "grant_type=client_credentials") for it in clients])

    instance = bench.fill()
    ours, theirs = bench.compare(
        bench.ours("issue", instance, work(instance.add_machine_clients())),
        peer("oidc-provider, issue", peers.oidc_provider(IN_USE, "jwt"), work(peer_clients())),
    )
    bench.report.speed(ours, theirs, 6)


def refresh(bench: Bench) -> None:
    """refreshes on both databases"""

    def refreshes(server: Server) -> Work:
        return Work("/token", FORM, '"refresh_token"', [("", body) for body in refresh_bodies(server, GRANTS)], "chain")

    bench.compare(*(bench.ours(f"refresh, {database}", bench.fill(database), refreshes) for database in DATABASES))
