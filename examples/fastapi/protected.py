"""The same app, with every request decided by valetkey."""

from notes import app
from valetkey import AsyncClient
from valetkey.fastapi import GuardMiddleware

app.add_middleware(GuardMiddleware, AsyncClient(), public=["/docs", "/openapi.json"])
