"""The integration for `http.client`, through which urllib, urllib3 and requests send their requests."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from nbdag.observe import audit_hooks
from nbdag.observe.extension_points import EVENT_TARGETS, EventTarget
from nbdag.observe.http_requests import HTTP_RESPONSE_EVENT, REQUEST_FINDERS, HttpExchange

HTTPS_PORT = 443
# Each connection maps to the request line and the header lines of its latest request.
_request_lines: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()


def _find_connection(frame: FrameType) -> Any:
    owner = frame.f_locals.get("self")
    return owner if isinstance(owner, sys.modules["http.client"].HTTPConnection) else None


def _record_request(connection: Any, *_: object) -> None:
    # private API: http.client:HTTPConnection()._buffer
    _request_lines[connection] = [line.decode("latin-1") for line in connection._buffer]


def _describe_response(response: Any) -> tuple[Any, Callable[[], HttpExchange | None]] | None:
    connection = next(filter(None, map(_find_connection, audit_hooks.iter_caller_frames())), None)
    if connection is None or connection not in _request_lines:
        return None
    request_line, *header_lines = _request_lines.pop(connection)
    method, target, _ = request_line.split(" ")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in header_lines)}
    scheme = "https" if connection.default_port == HTTPS_PORT else "http"
    url = f"{scheme}://{headers.get('host')}{target}" if target.startswith("/") else target

    def get_exchange() -> HttpExchange | None:
        if response.headers is None:
            return None
        response_headers = {name.lower(): value for name, value in response.headers.items()}
        return HttpExchange(method, url, headers, response.status, response_headers)

    return connection, get_exchange


for _module_name in ("http.client", "urllib3.connection"):
    REQUEST_FINDERS.register(_module_name, _find_connection)
for _class_name, _method_name, _describe in (
    ("HTTPConnection", "_send_output", _record_request),
    ("HTTPResponse", "begin", _describe_response),
):
    EVENT_TARGETS.register(
        EventTarget("http.client", _class_name, _method_name, (_describe,)), HTTP_RESPONSE_EVENT
    )
