"""Runs the app for a request that was let in, and turns a `Refusal` that it raises into the answer."""

from ._asgi import POLICY_VIOLATION, Answer, App, Message, Receive, Scope, Send
from ._caller import Caller
from ._refusal import Refusal, ungrouped


async def serve(app: App, who: Caller, scope: Scope, receive: Receive, send: Send) -> None:
    begun = False
    held: list[Message] = []

    async def flush() -> None:
        while held:
            await send(held.pop(0))

    async def send_or_hold(message: Message) -> None:
        nonlocal begun
        # A Starlette app that is mounted or wrapped sends a 500 of its own before it passes an exception on.
        is_error = held or message.get("status") == 500
        if is_error and (who._refusal or not message.get("more_body")):
            return held.append(message)
        await flush()
        begun = True
        await send(message)

    try:
        with ungrouped():
            await app(scope, receive, send_or_hold)
    except Refusal as refusal:
        held.clear()
        if not begun:
            await Answer.refusing(refusal).send(scope, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": POLICY_VIOLATION, "reason": refusal.reason})
        else:
            raise
    finally:
        await flush()
