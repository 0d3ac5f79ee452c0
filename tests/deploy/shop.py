"""The API behind the proxies. It has no idea of valetkey, and answers with what it was sent."""

from typing import Annotated

from fastapi import Depends, FastAPI, Request

app = FastAPI()


async def received(request: Request) -> dict:
    return {"headers": request.headers.items(), "query": request.url.query, "size": len(await request.body())}


Received = Annotated[dict, Depends(received)]


@app.get("/invoices")
def list_invoices(seen: Received, limit: int = 10):
    return seen


@app.post("/invoices")
def add_invoice(seen: Received):
    return seen


@app.get("/invoices/{number}")
def get_invoice(number: str, seen: Received):
    return seen


@app.delete("/invoices/{number}")
def drop_invoice(number: str, seen: Received):
    return seen


@app.post("/invoices/{number}/send")
def send_invoice(number: str, seen: Received):
    return seen


@app.delete("/me")
def leave(seen: Received):
    return seen
