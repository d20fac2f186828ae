"""Observes the synchronous client of httpx and pickles its responses. httpx2 has the same API."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.integrations._http_responses import may_hold_credentials
from nbdag.observe.extension_points import EVENT_TARGETS, EventTarget
from nbdag.observe.http_requests import HTTP_RESPONSE_EVENT, REQUEST_FINDERS, HttpExchange
from nbdag.serialization.reconstructors import create_uninitialized_instance, update_instance_dict
from nbdag.serialization.reduction import Reduction, ReductionProxy
from nbdag.serialization.round_trip_trust import VERIFIED_FALLBACK_TYPES


def register_client(package: str) -> None:
    REQUEST_FINDERS.register(f"{package}._client", _find_request)
    # The client passes every response to `extract_cookies`, including each redirect.
    target = EventTarget(package, "Cookies", "extract_cookies", (_describe_response,))
    EVENT_TARGETS.register(target, HTTP_RESPONSE_EVENT)
    REDUCERS.register(f"{package}.Response", _reduce_response, inherited=False)
    VERIFIED_FALLBACK_TYPES.register(f"{package}.Response", True)


def _find_request(frame: FrameType) -> Any:
    return frame.f_locals.get("request") if frame.f_code.co_name == "_send_single_request" else None


def _describe_response(_cookies: object, response: Any) -> tuple[Any, Callable[[], HttpExchange]]:
    request = response.request
    exchange = HttpExchange(
        request.method, str(request.url), dict(request.headers), response.status_code, dict(response.headers)
    )
    return request, lambda: exchange


def _reduce_response(response: Any) -> Reduction | None:
    """Reduce a `response` whose body has been read, without its connection and its decoder."""
    # private API: httpx:Response().{_content,_request}
    request = response._request
    if not (hasattr(response, "_content") and hasattr(request, "_content")):
        return None
    if may_hold_credentials(request, response):
        return None
    library = sys.modules[type(response).__module__.partition(".")[0]]
    state = {name: value for name, value in vars(response).items() if name != "_decoder"} | {
        "stream": library.ByteStream(response.content),
        "extensions": {name: value for name, value in response.extensions.items() if type(value) is bytes},
        "_request": ReductionProxy(*_reduce_to_attributes(request, vars(request))),
    }
    return _reduce_to_attributes(response, state)


def _reduce_to_attributes(value: Any, attributes: dict[str, Any]) -> Reduction:
    return create_uninitialized_instance, (type(value),), attributes, None, None, update_instance_dict
