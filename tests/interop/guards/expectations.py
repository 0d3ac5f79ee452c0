"""Compares an answer with what its step expects."""

from typing import Any

from guards.cases import Step
from guards.wire import Answer

NAMED_BY = {"tools": "name", "prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}


def check_answer(step: Step, answer: Answer) -> None:
    assert answer.status in (step.status if isinstance(step.status, list) else [step.status])
    assert step.reason == "*" or answer.refusal.get("reason") == (step.reason or None)
    check_headers(step.gets, answer)
    if step.answer is not None:
        body = answer.refusal or (answer.result if step.rpc else answer.json)
        assert part_of(body, step.answer) == step.answer
    if step.says is not None:
        assert step.says in answer.text
    if step.lists is not None:
        [kind] = NAMED_BY.keys() & answer.result.keys()
        assert sorted(entry[NAMED_BY[kind]] for entry in answer.result[kind]) == step.lists
        assert step.revision == 2025 or answer.result["cacheScope"] == "private"


def check_headers(expected: dict[str, Any], answer: Answer) -> None:
    for name, wanted in expected.items():
        value = ", ".join(answer.headers.get_all(name, []))
        if isinstance(wanted, bool):
            assert (name in answer.headers) == wanted, name
        elif isinstance(wanted, list):
            assert {item.lower() for item in wanted} <= {item.strip() for item in value.lower().split(",")}, name
        else:
            assert value == wanted, name


def part_of(actual: Any, expected: Any) -> Any:
    """The members that the table names. TOML has no null, so `false` stands for it."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {name: part_of(actual.get(name), item) for name, item in expected.items()}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [part_of(*pair) for pair in zip(actual, expected, strict=True)]
    return False if actual is None else actual
