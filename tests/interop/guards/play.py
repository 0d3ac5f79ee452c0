"""Plays the steps of one case on one server."""

import shlex
from contextlib import ExitStack
from typing import Any

from dpop import DpopKey
from guards.cases import TABLE, Step, filled
from guards.expectations import check_answer, check_headers
from guards.servers import Server
from guards.wire import Answer, request_line, send

# Just over the 16 KiB of a credential and the 256 KiB of a body that a guard reads.
FILLERS = {"long": "a" * (16 * 1024 + 1), "large": "a" * (257 * 1024)}
# Making a key or a bound token takes longer than most cases, so they share those unless one of these words is in them.
LEAVES_A_TRACE = ["rate", "budget", "approval", "$key_id"]


class Play:
    def __init__(self, server: Server):
        self.server = server
        self.variables = server.variables() | FILLERS

    def run(self, steps: list[dict[str, Any]]) -> None:
        self.server.prepare(steps[0].get("catalog", {}))
        own_key = any(word in str(steps) for word in LEAVES_A_TRACE)
        for number, fields in enumerate(steps, 1):
            print(f"--- step {number}: {fields}")
            self.take_credential(Step(**fields), own_key)
            if "proof" in fields:
                self.make_proof(Step(**filled(fields | {"headers": {}}, self.variables)))
            self.play(Step(**filled(fields, self.variables)))

    def take_credential(self, step: Step, own_key: bool) -> None:
        if step.key:
            key = self.server.new_key(step.key) if own_key else self.server.shared_key(step.key)
            self.variables |= {"credential": key["key"], "key_id": key["id"]}
        if step.token:
            self.variables["credential"] = self.server.person.token(self.server.uri, step.token)
        if step.bound:
            token = self.server.new_bound_token if own_key else self.server.shared_bound_token
            self.variables["credential"] = token(step.bound)

    def make_proof(self, step: Step) -> None:
        method, target = request_line(self.server.uri, step).split()
        url = self.variables["origin"] + target.partition("?")[0]
        claims = {"method": method, "url": url, "token": self.variables["credential"]} | step.proof
        key = DpopKey() if claims.pop("another_key", False) else self.server.dpop_key
        self.variables |= {"earlier_proof": self.variables.get("proof", ""), "proof": key.proof(**claims)}

    def play(self, step: Step) -> None:
        server = self.server
        if step.decide:
            server.person.submit(self.variables["approval"], decision=step.decide)
        effects = server.effects()
        with ExitStack() as stack:
            if step.before:
                server.valetkey.cli(*shlex.split(step.before))
            if step.after:
                stack.callback(server.valetkey.cli, *shlex.split(step.after))
            traffic = stack.enter_context(server.relay.watching(step.valetkey))
            proof = None if step.proof is None else self.variables["proof"]
            answers = [send(server.uri, step, self.variables.get("credential"), proof) for _ in range(step.times)]

        for answer in answers:
            print(answer)
            check_answer(step, answer)
            if "reason" in answer.json:
                check_headers(TABLE["every_refusal"], answer)
                assert answer.refusal["message"]
        assert step.ran == (server.effects() != effects or was_served(step, answer))
        assert step.checks in (None, traffic.checks)
        assert step.proofs in (None, traffic.proofs)
        assert step.connections is None or 0 < len(traffic.connections) <= step.connections
        if step.spent is not None:
            assert step.spent == server.valetkey.cli("key", "show", self.variables["key_id"])["spent"]
        self.check_secrets(step, answer, traffic.receipts)
        self.remember(answer)

    def check_secrets(self, step: Step, answer: Answer, receipts: set[str]) -> None:
        # A framework's own log has the URL, whatever is in it.
        credential = self.variables.get("credential")
        secrets = [self.server.resource.get("client_secret"), None if "?" in (step.http or "") else credential]
        secrets += [self.variables.get("proof"), *receipts]
        shown = f"{answer.headers}{answer.text}{self.server.program.output()}"
        assert not [secret for secret in secrets if secret and secret in shown]

    def remember(self, answer: Answer) -> None:
        if approval := answer.refusal.get("approval"):
            self.variables["approval"] = approval["url"]
        if state := answer.result.get("requestState"):
            self.variables["state"] = state
        if nonce := answer.headers["dpop-nonce"]:
            self.variables["nonce"] = nonce


def was_served(step: Step, answer: Answer) -> bool:
    """A read leaves no trace in a notebook, so its result has to tell."""
    return step.rpc is not None and "result" in answer.json and not answer.result.get("isError")
