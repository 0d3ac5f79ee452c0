"""Accepts valetkey's API keys and OAuth tokens in a Python server."""

from ._async_client import AsyncClient
from ._caller import Caller, caller
from ._client import Client
from ._dpop import DpopToken
from ._errors import ConfigError, Error, Rejected, Unavailable
from ._guard import Guard
from ._middleware import GuardMiddleware
from ._refusal import Refusal
from ._request import RequestToPrice
from ._wire import Allowed, Approval, Charge, Cost, CostItem, HttpRequest, Identity, Quote, Round

__all__ = [
    "Allowed",
    "Approval",
    "AsyncClient",
    "Caller",
    "Charge",
    "Client",
    "ConfigError",
    "Cost",
    "CostItem",
    "DpopToken",
    "Error",
    "Guard",
    "GuardMiddleware",
    "HttpRequest",
    "Identity",
    "Quote",
    "Refusal",
    "Rejected",
    "RequestToPrice",
    "Round",
    "Unavailable",
    "caller",
]
