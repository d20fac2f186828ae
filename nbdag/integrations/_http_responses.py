"""Decides whether a response of requests or httpx may be written to the store."""

from typing import Any

from nbdag.observe.http_requests import HttpExchange


def may_hold_credentials(request: Any, response: Any) -> bool:
    """Return whether `request` has credentials or custom headers, or `response` sets a cookie."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    exchange = HttpExchange(request.method, str(request.url), headers, response.status_code, {})
    return exchange.has_credentials or "set-cookie" in response.headers
