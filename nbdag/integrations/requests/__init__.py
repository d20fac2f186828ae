"""The integration for requests, whose own pickle of a `Response` downloads the body and drops `raw`."""

import io
import sys
from typing import Any

from nbdag.integrations import REDUCERS, UnpicklableValueError
from nbdag.integrations._http_responses import may_hold_credentials
from nbdag.serialization.reconstructors import create_uninitialized_instance, update_instance_dict
from nbdag.serialization.reduction import Reduction, ReductionProxy
from nbdag.serialization.round_trip_trust import VERIFIED_FALLBACK_TYPES
from nbdag.serialization.tags import register_tags

STATUS_LINE_FIELDS = ("status", "version", "version_string", "reason")


def create_consumed_response(header_lines: list[tuple[str, str]], fields: dict[str, Any]) -> Any:
    """Return a urllib3 response with `fields` and `header_lines`, whose body has been read to the end."""
    response = sys.modules["urllib3"].HTTPResponse(
        io.BytesIO(), header_lines, preload_content=False, **fields
    )
    response.close()
    return response


def _reduce_response(response: Any) -> Reduction | None:
    # private API: requests:Response().{_content,_content_consumed}
    if response._content is False and not response._content_consumed:
        raise UnpicklableValueError("a response whose body has not been read")
    raw, request = response.raw, response.request
    if not isinstance(raw, sys.modules["urllib3"].HTTPResponse) or may_hold_credentials(request, response):
        return None
    raw_arguments = list(raw.headers.iteritems()), {name: getattr(raw, name) for name in STATUS_LINE_FIELDS}
    state = vars(response) | {"raw": ReductionProxy(create_consumed_response, raw_arguments)}
    return create_uninitialized_instance, (type(response),), state, None, None, update_instance_dict


REDUCERS.register("requests.Response", _reduce_response)
VERIFIED_FALLBACK_TYPES.register("requests.Response", True)
register_tags({"consumed_response": create_consumed_response})
