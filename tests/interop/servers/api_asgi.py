"""The notes API on Starlette, behind the ASGI middleware."""

import os
from dataclasses import asdict
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from valetkey import AsyncClient, Cost, GuardMiddleware, Refusal, RequestToPrice, caller

handled = 0


def price(request: RequestToPrice) -> Cost | None:
    if (request.method, request.path) != ("POST", "/renders"):
        return None
    match request.json():
        case {"scenes": int(scenes)}:
            return Cost({"Scenes": 10 * scenes})
        case _:
            raise Refusal.invalid_request("Give the number of scenes.")


def route(method: str, path: str, name: str) -> Route:
    async def handle(request: Request) -> JSONResponse:
        global handled
        handled += 1
        who = caller(request)
        try:
            body = await request.json()
        except ValueError:
            body = None
        if name == "render" and "settle" in body:
            await who.settle(body["settle"])
        elif name == "render" and body.get("release"):
            await who.release()
        return JSONResponse(
            {
                "handler": name,
                "subject": who.subject,
                "action": who.action,
                "charge": who.charge and asdict(who.charge),
                "body": body,
                "credential_headers": [
                    each for each in ("authorization", "dpop", "x-api-key") if each in request.headers
                ],
            }
        )

    return Route(path, handle, methods=[method])


async def health(_: Request) -> JSONResponse:
    return JSONResponse({"handled": handled})


app = Starlette(
    routes=[
        Route("/health", health),
        route("GET", "/notes", "list_notes"),
        route("POST", "/notes", "add_note"),
        route("GET", "/notes/{id}", "get_note"),
        route("DELETE", "/notes/{id}", "delete_note"),
        route("POST", "/renders", "render"),
        route("DELETE", "/account", "delete_account"),
    ]
)
app.add_middleware(GuardMiddleware, AsyncClient(), public=["/health"], cost=price)

uvicorn.run(app, host="127.0.0.1", port=urlsplit(os.environ["VALETKEY_RESOURCE_URI"]).port or 80)
