"""Nodes share only their database, so any of them can take any step."""

import json
from base64 import urlsafe_b64decode
from urllib.parse import urlsplit

import pytest

from harness import ROOT
from studio import Studio, patiently
from waiting import eventually, in_parallel

both_ways = pytest.mark.parametrize("database", ["postgres", "pooler"], indirect=True)


@pytest.fixture
def studio(deployment, nodes):
    studio = Studio(deployment)
    studio.register(nodes[0])
    studio.sign_in(nodes[1], nodes[2])
    return studio


@both_ways
def test_a_code_flow_moves_from_node_to_node(studio, nodes):
    a, b, c = nodes
    code = studio.consent(a, b)
    b.kill()
    tokens = studio.redeem(c, code).json()
    assert studio.decide(a, tokens["access_token"])["username"] == "member"
    renewed = studio.refresh(a, tokens["refresh_token"]).json()
    assert studio.decide(c, renewed["access_token"])["allowed"]

    # A node that never saw the code knows that it was used, and ends the grant on the other.
    assert "invalid_grant" in studio.redeem(a, code).expect(400).text
    assert studio.decide(c, renewed["access_token"])["reason"] == "revoked"


def test_a_device_flow_moves_from_node_to_node(studio, nodes):
    a, b, c = nodes
    asked = studio.post(a, "/device_authorization", resource=studio.uri).json()
    a.kill()
    studio.submit(b, c, f"/device?user_code={asked['user_code']}", level="read", decision="allow").expect(303)
    grant_type = "urn:ietf:params:oauth:grant-type:device_code"
    tokens = studio.post(b, "/token", grant_type=grant_type, device_code=asked["device_code"]).json()
    assert studio.decide(c, tokens["access_token"])["scope"] == "read"


@both_ways
def test_refreshes_that_race_on_three_nodes_get_one_successor(studio, nodes):
    token = studio.grant(nodes[0])["refresh_token"]
    answers = in_parallel(lambda node: patiently(lambda: studio.refresh(node, token).json()), nodes * 3, threads=9)
    [successor] = {answer["refresh_token"] for answer in answers}
    assert successor != token


@both_ways
def test_an_approval_and_a_budget_are_spent_once_across_nodes(studio, nodes):
    def allowed_of_twelve(key):
        answers = in_parallel(lambda node: studio.decide(node, key.secret, **call), nodes * 4, threads=12)
        return sum(answer["allowed"] for answer in answers)

    a, b, c = nodes
    call = {"action": "render_film", "arguments": {}, "cost": {"items": [{"label": "film", "amount": 40}]}}
    key = studio.create_key(a)
    link = studio.decide(a, key.secret, **call)["approval"]["url"]
    studio.submit(b, c, urlsplit(link).path, decision="allow").expect(303)
    assert allowed_of_twelve(key) == 1
    assert allowed_of_twelve(studio.create_key(b, budget="200", auto_approve="40")) == 5


@pytest.mark.parametrize("database", ["postgres", "pooler", "sqlite"], indirect=True)
def test_nodes_that_start_together_migrate_once_and_agree_on_signing_keys(deployment, database):
    launched = [deployment.launch() for _ in range(5)]
    nodes = [node.wait_until_ready() for node in launched]

    migrations = sorted(str(int(file.name[:4])) for file in (ROOT / "migrations").glob("*.sql"))
    assert sorted(database.column("SELECT version FROM _sqlx_migrations WHERE success")) == migrations
    [published] = {node.send("/jwks.json").expect(200).text for node in nodes}
    [signing_key] = json.loads(published)["keys"]

    studio = Studio(deployment).join(nodes[0])
    for issuing, checking in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        token = studio.grant(issuing)["access_token"]
        assert json.loads(urlsafe_b64decode(token.split(".")[0] + "=="))["kid"] == signing_key["kid"]
        assert studio.decide(checking, token)["allowed"]
    assert len(database.column("SELECT id FROM audit WHERE event = 'signing_key.published'")) == 1


def test_a_start_that_is_killed_while_it_migrates_leaves_the_rest_to_the_next(deployment, postgres):
    # Table names are locked until their creator commits, so this holds the first migration up halfway.
    with postgres.holding("CREATE TABLE audit ()"):
        first = deployment.launch()
        eventually("the migration to wait", lambda: postgres.sessions("wait_event_type = 'Lock'"))
        first.kill()
    node = deployment.start()
    studio = Studio(deployment).join(node)
    assert studio.decide(node, studio.create_key(node).secret)["allowed"]
