"""The notes API on FastAPI, with the middleware and the dependency."""

import os
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from pydantic import BaseModel, ValidationError
from valetkey import AsyncClient, Caller, Cost, GuardMiddleware, Refusal, RequestToPrice
from valetkey.fastapi import CurrentCaller

app = FastAPI()
handled = 0


class Order(BaseModel):
    scenes: int
    settle: int | None = None
    release: bool = False


def price(request: RequestToPrice) -> Cost | None:
    if (request.method, request.path) != ("POST", "/renders"):
        return None
    try:
        return Cost({"Scenes": 10 * Order.model_validate(request.json()).scenes})
    except ValidationError:
        raise Refusal.invalid_request("Give the number of scenes.") from None


app.add_middleware(GuardMiddleware, AsyncClient(), public=["/health"], cost=price)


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
        "credential_headers": [each for each in ("authorization", "dpop", "x-api-key") if each in request.headers],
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
async def render(order: Order, request: Request, caller: CurrentCaller) -> dict[str, Any]:
    if order.settle is not None:
        await caller.settle(order.settle)
    elif order.release:
        await caller.release()
    return await report("render", request, caller)


@app.get("/health")
async def health() -> dict[str, int]:
    return {"handled": handled}


uvicorn.run(app, host="127.0.0.1", port=urlsplit(os.environ["VALETKEY_RESOURCE_URI"]).port or 80)
