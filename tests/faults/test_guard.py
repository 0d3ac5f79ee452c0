"""A guard that follows the feed allows no call that begins after a revocation has returned, whatever happens to it."""

import random
import time
from contextlib import ExitStack, closing
from functools import partial
from select import select

import pytest

from guarded_programs import guarded
from nodes import Node, receive
from ports import free_port
from relay import Relay
from studio import Studio, patiently
from waiting import eventually, in_parallel, repeating

CATALOG = '[actions.list_media]\nlevel = "read"\n'
# A round takes a revocation's wait, and more would only repeat it.
ROUNDS, KEYS_IN_A_ROUND = 8, 5


class Setting:
    """The guard reaches one node through a relay. Revocations go to the other."""

    def __init__(self, deployment, tmp_path):
        self.deployment, self.node = deployment, deployment.start()
        (catalog := tmp_path / "catalog.toml").write_text(CATALOG)
        port = free_port()
        self.studio = Studio(deployment, ("--uri", f"http://127.0.0.1:{port}", "--catalog", str(catalog)))
        self.studio.join(self.node)
        self.followed = deployment.start()
        self.relay = deployment.processes.enter_context(closing(Relay(self.followed.port)))
        issuer = f"http://127.0.0.1:{self.relay.port}"
        reader = guarded("reader", issuer, self.studio.resource, {"GUARD": "following"})
        self.reader = Node(deployment.processes.enter_context(reader))
        self.reader.port = port
        self.statuses = []

    def new_key(self, _=None):
        return patiently(lambda: self.studio.create_key(self.node))

    def revoke(self, keys):
        in_parallel(lambda key: patiently(lambda: self.studio.revoke(self.node, key.secret)), keys)

    def sending(self, key):
        return self.reader.sending("/media", body={}, headers={"Authorization": f"Bearer {key.secret}"})

    def call(self, key):
        with self.sending(key) as connection:
            return self.status(connection)

    def status(self, connection):
        self.statuses.append(status := receive(connection).status)
        return status

    def until_kept(self, keys):
        """Until the guard has allowed each key while it could not reach valetkey."""

        def is_kept(key):
            assert self.call(key) in (200, 503)
            with ExitStack() as request:
                with self.relay.cut():
                    connection = request.enter_context(self.sending(key))
                    is_answered = bool(select([connection.sock], [], [], 0.2)[0])
                return self.status(connection) == 200 and is_answered

        for key in keys:
            eventually("a kept answer", partial(is_kept, key))


@pytest.fixture
def setting(deployment, tmp_path):
    return Setting(deployment, tmp_path)


def test_a_guard_that_was_frozen_across_a_revocation_refuses_what_waited_for_it(setting, report):
    bystander, statuses = setting.new_key(), []
    for _ in range(ROUNDS):
        keys = in_parallel(setting.new_key, range(KEYS_IN_A_ROUND))
        setting.until_kept(keys)
        # The load keeps the lease fresh, and often has a renewal under way at the freeze.
        with repeating([partial(setting.call, bystander)]), ExitStack() as requests:
            time.sleep(random.uniform(0.05, 0.2))
            with setting.reader.frozen():
                setting.revoke(keys)
                waiting = [requests.enter_context(setting.sending(key)) for key in keys]
            statuses += [setting.status(connection) for connection in waiting]
            setting.until_kept([bystander])
            statuses += [setting.call(key) for key in keys]
    assert set(statuses) - {503} == {401}
    report(f"{statuses.count(401)} calls after a revocation were refused, {statuses.count(503)} got 503")


def test_a_guard_that_is_cut_off_answers_503_and_catches_up_afterwards(setting):
    bystander, *keys = in_parallel(setting.new_key, range(KEYS_IN_A_ROUND))
    setting.until_kept([bystander, *keys])
    with setting.relay.cut():
        setting.revoke(keys)
        assert set(in_parallel(setting.call, [bystander, *keys])) == {503}
    setting.until_kept([bystander])
    assert {setting.call(key) for key in keys} == {401}


def test_a_server_that_is_asked_to_stop_has_reported_every_call(setting):
    key = setting.new_key()
    setting.until_kept([key])
    for _ in range(200):
        setting.call(key)
    for program in [setting.reader.program, setting.followed.program]:
        program.process.terminate()
        assert program.process.wait() == 0
    records = setting.deployment.cli("calls", "list", "--limit", "1000")
    assert sum(record["count"] for record in records) == setting.statuses.count(200)
