"""The notes API on FastAPI, with its middleware and dependencies."""

import os
from typing import Annotated, Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import Depends, FastAPI, Request
from pydantic import BaseModel
from valetkey import AsyncClient, Caller, Cost
from valetkey.fastapi import CurrentCaller, GuardMiddleware, priced

app = FastAPI()
app.add_middleware(GuardMiddleware, AsyncClient(), public=["/health"])
handled = 0


class Order(BaseModel):
    scenes: int
    settle: int | None = None
    release: bool = False


def price(order: Order) -> Cost:
    return Cost({"Scenes": 10 * order.scenes})


async def report(name: str, request: Request, caller: Caller) -> dict[str, Any]:
    global handled
    handled += 1
    try:
        body = await request.json()
    except ValueError:
        body = None
    return {
        "handler": name,
        "subject": caller.subject,
        "action": caller.action,
        "charge": caller.charge,
        "body": body,
        "credential_headers": [each for each in ("authorization", "x-api-key") if each in request.headers],
    }


def route(method: str, path: str, name: str) -> None:
    @app.api_route(path, methods=[method], name=name)
    async def handle(request: Request, caller: CurrentCaller) -> dict[str, Any]:
        return await report(name, request, caller)


route("GET", "/notes", "list_notes")
route("POST", "/notes", "add_note")
route("GET", "/notes/{id}", "get_note")
route("DELETE", "/notes/{id}", "delete_note")
route("DELETE", "/account", "delete_account")


@app.post("/renders")
async def render(order: Order, request: Request, caller: Annotated[Caller, Depends(priced(price))]) -> dict[str, Any]:
    if order.settle is not None:
        await caller.settle(order.settle)
    elif order.release:
        await caller.release()
    return await report("render", request, caller)


@app.get("/health")
async def health() -> dict[str, int]:
    return {"handled": handled}


uvicorn.run(app, host="127.0.0.1", port=urlsplit(os.environ["VALETKEY_RESOURCE_URI"]).port or 80)
