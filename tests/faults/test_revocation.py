"""No check that begins after a revocation has returned is allowed, on any node, whatever has happened to that node."""

import math
import random
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import pytest

from nodes import receive
from relay import Relay
from studio import Studio, Verdict, patiently
from waiting import eventually, in_parallel, repeating


@dataclass
class Target:
    """A credential, and the times between which it ended."""

    token: str
    revoke: partial
    asked: float = math.inf
    returned: float = math.inf


class Trial:
    def __init__(self, studio, nodes):
        self.studio, self.nodes = studio, nodes
        self.bystander = Target(studio.create_key(nodes[0]).secret, revoke=None)
        self.targets = []
        self.checks = []

    def issue(self, number):
        """Takes turns among the nodes, and among the ways to revoke."""
        studio, node = self.studio, self.nodes[number % 3]
        if number % 4 < 2:
            key = patiently(lambda: studio.create_key(node))
            ways = [partial(studio.revoke, token=key.secret), partial(studio.press_revoke, key=key)]
            return Target(key.secret, ways[number % 2])
        tokens = patiently(lambda: studio.grant(node))
        revoked = tokens["refresh_token" if number % 2 else "access_token"]
        return Target(tokens["access_token"], partial(studio.revoke, token=revoked))

    def cache_everywhere(self, target):
        for node in self.nodes:
            self.check_until_decided(node, target)
        self.targets.append(target)

    def revoke(self, target, node):
        target.asked = time.monotonic()
        patiently(lambda: target.revoke(node))
        target.returned = time.monotonic()

    def check(self, node, target):
        began = time.monotonic()
        verdict = random.choice([self.studio.check, self.studio.introspect])(node, target.token)
        return self.note(node, target, began, verdict)

    def check_until_decided(self, node, target):
        eventually("a decision", lambda: self.check(node, target) != Verdict.UNDECIDED)

    def note(self, node, target, began, verdict):
        self.checks.append((self.nodes.index(node), target, began, time.monotonic(), verdict))
        return verdict

    @contextmanager
    def under_load(self):
        """Checks the credentials that are being revoked, without a pause, which also keeps each node's lease fresh."""
        made = Counter()

        def load(node):
            self.check(node, random.choice([self.bystander, *self.targets[-20:]]))
            made[node.port] += 1

        with repeating([partial(load, node) for node in self.nodes]) as wait_for:
            yield
            wait_for("the load", lambda: all(made[node.port] >= 100 for node in self.nodes))

    def judge(self, revocations):
        late, early, seen = Counter(), Counter(), {verdict: set() for verdict in Verdict}
        for number, target, began, ended, verdict in self.checks:
            seen[verdict].add((number, target.token))
            late[number] += verdict == Verdict.ALLOWED and began > target.returned
            early[number] += verdict == Verdict.REFUSED and ended < target.asked
        assert not late.total(), f"checks that were allowed after the revocation had returned, by node: {dict(late)}"
        assert not early.total(), f"checks that refused a good credential, by node: {dict(early)}"
        assert len(seen[Verdict.ALLOWED] & seen[Verdict.REFUSED]) == 3 * revocations
        after = Counter(verdict for _, target, began, _, verdict in self.checks if began > target.returned)
        return (
            f"{revocations} revocations, {len(self.checks)} checks; of those begun after the revocation, "
            f"{after[Verdict.REFUSED]} were refused, {after[Verdict.UNDECIDED]} got 503 and none was allowed"
        )


@pytest.fixture
def revocations(request):
    return request.config.getoption("revocations")


def trial_with(deployment, third_url=None):
    nodes = [deployment.start(), deployment.start(), deployment.start(database_url=third_url)]
    return Trial(Studio(deployment).join(nodes[0]), nodes)


def in_rounds(trial, revocations, size):
    """Yields credentials that every node has cached, and afterwards has every node decide on each.

    The first rounds have one each. They are over soonest, so they are the ones that a lease could outlast.
    """
    for first, end in pairwise([*range(5), *range(5, revocations, size), revocations]):
        targets = in_parallel(trial.issue, range(first, end))
        in_parallel(trial.cache_everywhere, targets)
        yield targets
        for node in trial.nodes:
            in_parallel(partial(trial.check_until_decided, node), targets)


@pytest.mark.parametrize("database", ["postgres", "pooler"], indirect=True)
def test_no_node_allows_a_check_begun_after_a_revocation(deployment, revocations, report):
    def live_and_end(number):
        target = trial.issue(number)
        trial.cache_everywhere(target)
        trial.revoke(target, random.choice(trial.nodes))
        for node in random.sample(trial.nodes, 3):
            trial.check_until_decided(node, target)

    trial = trial_with(deployment)
    with trial.under_load():
        in_parallel(live_and_end, range(revocations), threads=20)
    report(trial.judge(revocations))


def test_nor_does_a_node_that_was_frozen_across_it(deployment, postgres, revocations, report):
    trial = trial_with(deployment, f"{postgres.url}?application_name=sleeper")
    *awake, sleeper = trial.nodes

    def revoke_while_frozen(targets):
        with ExitStack() as requests:
            with sleeper.frozen():
                # That is a case of its own, below, and would only make this round slow.
                if postgres.sessions("application_name = 'sleeper' AND backend_xid IS NOT NULL"):
                    return False
                in_parallel(lambda target: trial.revoke(target, random.choice(awake)), targets, len(targets))
                # These wait in the node's socket, so they are the first thing that it sees.
                began = time.monotonic()
                ask = partial(sleeper.sending, "/v1/check", headers=trial.studio.as_resource)
                waiting = [requests.enter_context(ask(body={"token": target.token})) for target in targets]
            for target, connection in zip(targets, waiting, strict=True):
                trial.note(sleeper, target, began, Verdict.of(receive(connection)))
        return True

    with trial.under_load():
        for targets in in_rounds(trial, revocations, 50):
            eventually("a freeze outside a transaction", partial(revoke_while_frozen, targets))
    report(trial.judge(revocations))


def test_nor_does_a_node_that_is_cut_off_from_the_database(deployment, postgres, revocations, report):
    relay = deployment.processes.enter_context(closing(Relay(postgres.port)))
    trial = trial_with(deployment, postgres.url_at(relay.port))
    *connected, stranded = trial.nodes

    def revoke_and_check(target):
        trial.revoke(target, random.choice(connected))
        return trial.check(stranded, target)

    with trial.under_load():
        for targets in in_rounds(trial, revocations, 100):
            with relay.cut():
                assert set(in_parallel(revoke_and_check, targets, len(targets))) == {Verdict.UNDECIDED}
    report(trial.judge(revocations))


def test_a_node_that_freezes_inside_a_transaction_does_not_stop_revocations(deployment, postgres):
    awake, sleeper = deployment.start(), deployment.start()
    studio = Studio(deployment).join(awake)
    interrupted, urgent = studio.create_key(awake), studio.create_key(awake)
    with ExitStack() as later:
        # The sleeper has locked the counter that every revocation needs when it comes to this table.
        with postgres.holding("LOCK TABLE changes IN EXCLUSIVE MODE"):
            unanswered = later.enter_context(sleeper.sending("/revoke", form={"token": interrupted.secret}))
            eventually("the revocation to wait", lambda: postgres.sessions("wait_event = 'relation'"))
            freeze = later.enter_context(ExitStack())
            freeze.enter_context(sleeper.frozen())
        patiently(lambda: studio.revoke(awake, urgent.secret))
        freeze.close()
        assert receive(unanswered).status == 503
    assert studio.decide(sleeper, urgent.secret)["reason"] == "revoked"
    assert studio.decide(sleeper, interrupted.secret)["allowed"]
    patiently(lambda: studio.revoke(sleeper, interrupted.secret))
