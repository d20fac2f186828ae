"""The HTTP requests and responses of a task, and the check that a download is still current."""

import time
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, NamedTuple

from msgspec import Struct

from nbdag.core.registry import ExtensionPoint
from nbdag.core.secrets import is_secret

# These request headers hold no secret. A request with any other header counts as having credentials.
PUBLIC_HEADERS = frozenset(
    {"accept", "accept-encoding", "accept-language", "cache-control", "connection", "content-type", "host"}
    | {"range", "user-agent"}
)
UNSENT_HEADERS = frozenset({"connection", "host"})
REVALIDATION_TIMEOUT_SECONDS = 5
RETRY_INTERVAL_SECONDS = 30  # A host that timed out is not contacted again within this interval.
NOT_MODIFIED = 304
UNSUPPORTED_METHOD_STATUSES = (405, 501)

_timeout_times: dict[str, float] = {}  # Each host maps to the time of its latest timeout.


class Download(NamedTuple):
    """The plain data from which a GET request can be revalidated."""

    url: str
    request_headers: dict[str, str]
    etag: str | None
    last_modified: str | None


class HttpExchange(Struct, frozen=True):
    """A request, and the status and headers of its response. The names of headers are in lower case."""

    method: str
    url: str
    request_headers: Mapping[str, str]
    status: int
    response_headers: Mapping[str, str]

    @property
    def has_credentials(self) -> bool:
        from urllib.parse import parse_qsl, urlsplit

        parts = urlsplit(self.url)
        return (
            "@" in parts.netloc
            or not PUBLIC_HEADERS.issuperset(self.request_headers)
            or is_secret("url", self.url)
            or any(is_secret(name, value) or name == "key" for name, value in parse_qsl(parts.query))
        )

    def describe_download(self, first_request: HttpExchange) -> Download | None:
        """Return the data that revalidates this response, or None if it has no usable validator.

        A validator is an `ETag` or `Last-Modified` header. `first_request` is the request that began the
        chain of redirects, or this exchange itself.
        """
        headers = self.response_headers
        etag = headers.get("etag")
        last_modified = headers.get("last-modified") if _has_strong_date(headers) else None
        if self.status not in (200, 206) or "no-store" in headers.get("cache-control", ""):
            return None
        request_headers = {
            name: value for name, value in first_request.request_headers.items() if name not in UNSENT_HEADERS
        }
        return (
            Download(first_request.url, request_headers, etag, last_modified)
            if etag or last_modified
            else None
        )


# The first argument of this event is a function of the other arguments. That function returns a pair: the
# object that identifies the request, and a function that returns the `HttpExchange` after the task.
HTTP_RESPONSE_EVENT = "nbdag.http_response"
# A module name maps to a function that takes a stack frame of that module. The function returns the object
# that identifies the request which that stack frame is sending, or None.
REQUEST_FINDERS = ExtensionPoint[str, Callable[[FrameType], Any]]()


def is_download_current(download: Download) -> bool | None:
    """Return whether the server still has the content of `download`, or None if that is unknown."""
    from http.client import HTTPException
    from urllib.parse import urlsplit

    host = urlsplit(download.url).netloc
    if time.monotonic() - _timeout_times.get(host, -RETRY_INTERVAL_SECONDS) < RETRY_INTERVAL_SECONDS:
        return None
    try:
        if download.etag:
            status, headers = _send_request(download, "GET", {"if-none-match": download.etag})
        else:  # HEAD is preferred, because `If-Modified-Since` would miss a replacement by an older file.
            status, headers = _send_request(download, "HEAD", {})
            if status in UNSUPPORTED_METHOD_STATUSES:
                status, headers = _send_request(
                    download, "GET", {"if-modified-since": download.last_modified or ""}
                )
    except (OSError, HTTPException) as error:
        if isinstance(getattr(error, "reason", error), TimeoutError):
            _timeout_times[host] = time.monotonic()
        return None
    if status >= 500:
        return None
    name, validator = ("etag", download.etag) if download.etag else ("last-modified", download.last_modified)
    if status == NOT_MODIFIED:
        return bool(headers.get(name, validator).removeprefix("W/") == (validator or "").removeprefix("W/"))
    return status < 300 and headers.get(name) == validator


def fetch_response_head(url: str) -> HttpExchange | None:
    """Send a HEAD request for `url`, and return the response as the exchange of a GET request."""
    from http.client import HTTPException

    try:
        status, headers = _send_request(Download(url, {}, None, None), "HEAD", {})
    except OSError, HTTPException:
        return None
    return HttpExchange("GET", url, {}, status, {name.lower(): value for name, value in headers.items()})


def _send_request(download: Download, method: str, conditions: dict[str, str]) -> tuple[int, Any]:
    from urllib.error import HTTPError
    from urllib.request import Request, build_opener

    request = Request(download.url, headers=download.request_headers | conditions, method=method)
    try:
        with build_opener().open(request, timeout=REVALIDATION_TIMEOUT_SECONDS) as response:
            return response.status, response.headers
    except HTTPError as error:
        with error:
            return error.code, error.headers


def _has_strong_date(headers: Mapping[str, str]) -> bool:
    """Return whether `Last-Modified` is earlier than `Date`, so that it identifies the content.

    If the two are equal, the file could change again within the same second and keep its `Last-Modified` (RFC
    9110, section 8.8.2.2).
    """
    from email.utils import parsedate_to_datetime

    try:
        return parsedate_to_datetime(headers["date"]) > parsedate_to_datetime(headers["last-modified"])
    except KeyError, TypeError, ValueError:
        return False
