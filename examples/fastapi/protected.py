"""The same app, with every request decided by valetkey."""

from notes import app
from valetkey import AsyncClient, GuardMiddleware

app.add_middleware(GuardMiddleware, AsyncClient(), public=["/docs", "/openapi.json"])
