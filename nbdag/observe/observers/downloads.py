"""GET requests and reads of remote objects, which a stored result revalidates instead of repeating."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NotRequired, TypedDict

from nbdag.core.reasons import data_access as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import UsedNetwork
from nbdag.core.secrets import is_secret
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import get_loaded_entries
from nbdag.observe.http_requests import (
    HTTP_RESPONSE_EVENT,
    REQUEST_FINDERS,
    Download,
    HttpExchange,
    fetch_response_head,
    is_download_current,
)
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.observe.remote_objects import (
    REMOTE_ACCESS_EVENT,
    RemoteObject,
    import_clients,
    is_object_current,
    read_validator,
)
from nbdag.observe.task_events import has_user_frame, is_task_event
from nbdag.observe.versioned_services import VERSIONED_SERVICES, ResourceVersion, fetch_resource_version

NETWORK_EVENTS = (
    "socket.connect",
    "socket.sendto",
    "socket.bind",
    "nbdag.socket_send",
    "socket.getaddrinfo",
    "socket.gethostbyname",
    "http.client.send",
)
REDIRECT_STATUSES = (301, 302, 303, 307, 308)

# fsspec performs its I/O, and asyncio resolves host names, on threads with these name prefixes. Once the task
# has raised `REMOTE_ACCESS_EVENT`, their network events are ignored unless user code is on the stack, because
# that event has already reported the access.
REMOTE_IO_THREAD_PREFIXES = ("fsspecIO", "asyncio_")


class DownloadObservation(TypedDict):
    requests: list[tuple[Any, ...]]  # Each tuple holds the fields of a `Download`.
    objects: list[tuple[str, str, str]]  # Each tuple holds the fields of a `RemoteObject`.
    versions: NotRequired[list[tuple[str, ...]]]  # Each tuple holds the fields of a `ResourceVersion`.


class DownloadObserver(Observer[DownloadObservation]):
    """Records the GET requests whose responses have a validator, which is an ETag or a modification time.

    Any other use of the network is reported as an external effect.
    """

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.unanswered_requests: dict[int, object] = {}  # The keys are the ids of the requests.
        self.exchange_getters: list[Callable[[], HttpExchange | None]] = []
        self.has_other_traffic = False
        import_clients(context.known_strings)
        self.has_remote_calls = False
        # A key is the id of a file system and a path.
        self.remote_objects: dict[tuple[int, str], RemoteObject | None] = {}
        self.resource_versions: dict[str, ResourceVersion] = {}  # The keys are the URLs.

    def get_listeners(self) -> EventListeners:
        return {
            **dict.fromkeys(NETWORK_EVENTS, self._on_network),
            HTTP_RESPONSE_EVENT: self._on_response,
            REMOTE_ACCESS_EVENT: self._on_remote_access,
        }

    def _on_network(self, _arguments: EventArguments) -> None:
        is_remote_io = threading.current_thread().name.startswith(REMOTE_IO_THREAD_PREFIXES)
        if (self.has_remote_calls and is_remote_io and not has_user_frame()) or not is_task_event():
            return
        finders = get_loaded_entries(REQUEST_FINDERS)
        for frame in audit_hooks.iter_caller_frames():
            # In `_write_to_self`, asyncio wakes its event loop through a local socket pair, which is not
            # network traffic.
            if frame.f_code.co_name == "_write_to_self":
                return
            find_request = finders.get(frame.f_globals.get("__name__", ""))
            if find_request and (request := find_request(frame)) is not None:
                self.unanswered_requests[id(request)] = request
                return
        self.has_other_traffic = True

    def _on_response(self, arguments: EventArguments) -> None:
        if is_task_event() and (response := arguments[0](*arguments[1:])):
            request, get_exchange = response
            self.unanswered_requests.pop(id(request), None)
            if not self._record_resource_version(get_exchange()):
                self.exchange_getters.append(get_exchange)

    def _record_resource_version(self, exchange: HttpExchange | None) -> bool:
        """Record the version of the resource that `exchange` reads from a `VersionedService`.

        Return False if no service handles `exchange`, or if the version cannot be fetched. The version is
        read at the first response, so that a change during the task invalidates the result.
        """
        for package, service in tuple(get_loaded_entries(VERSIONED_SERVICES).items()):
            if not exchange or (url := service.find_resource_url(exchange)) is None:
                continue
            if url and url not in self.resource_versions:
                if (version := fetch_resource_version(url, package)) is None:
                    return False
                self.resource_versions[url] = ResourceVersion(url, package, version)
            return True
        return False

    def _on_remote_access(self, arguments: EventArguments) -> None:
        """Record the validator of a remote object, such as its ETag, before the task reads the object.

        If the object changes during the read, the recorded validator is outdated, so the task runs again.
        """
        if not is_task_event():
            return
        self.has_remote_calls = True
        if not (access := arguments[0](*arguments[1:])):
            return
        file_system, path = access.file_system, access.path
        if path is None:
            self.has_other_traffic = True
        elif (key := (id(file_system), path)) not in self.remote_objects:
            self.remote_objects[key] = None
            self.remote_objects[key] = self._describe_remote_object(file_system, path)

    def _describe_remote_object(self, file_system: Any, path: str) -> RemoteObject | None:
        from urllib.parse import urlsplit

        url = file_system.unstrip_protocol(path)
        options, host = file_system.storage_options, urlsplit(url).hostname or ""
        is_http = url.startswith(("http://", "https://"))
        if is_secret("options", options) or (is_http and options):
            self.result.external_effects.append(reasons.DownloadUsedCredentials(host))
        elif is_http:
            exchange = fetch_response_head(url)
            self.exchange_getters.append(lambda: exchange)
        elif validator := read_validator(file_system, path):
            # `to_json` raises `TypeError` if a storage option is not JSON-serializable.
            with suppress(TypeError):
                return RemoteObject(url, file_system.to_json(), validator)
            self.has_other_traffic = True
        else:
            self.result.external_effects.append(reasons.DownloadHasNoValidator(host))
        return None

    def collect_observation(self) -> DownloadObservation | None:
        effects = self.result.external_effects
        downloads = {}
        redirected_requests: dict[str, HttpExchange] = {}  # The keys are the redirect targets.
        for exchange in (get_exchange() for get_exchange in self.exchange_getters):
            from urllib.parse import urljoin, urlsplit

            if not exchange or exchange.method != "GET":
                effects.append(UsedNetwork())
                continue
            first_request = redirected_requests.pop(exchange.url, exchange)
            host = urlsplit(first_request.url).hostname or ""
            if first_request.has_credentials:
                effects.append(reasons.DownloadUsedCredentials(host))
            elif exchange.status in REDIRECT_STATUSES:
                location = urljoin(exchange.url, exchange.response_headers.get("location", ""))
                redirected_requests[location] = first_request
            elif download := exchange.describe_download(first_request):
                downloads[repr(download)] = tuple(download)
                self.context.revalidated_urls.append(download.url)
            else:
                effects.append(reasons.DownloadHasNoValidator(host))
        if self.has_other_traffic or self.unanswered_requests or redirected_requests:
            effects.append(UsedNetwork())
        objects = list(dict.fromkeys(filter(None, self.remote_objects.values())))
        self.context.revalidated_urls += (remote_object.url for remote_object in objects)
        self.context.revalidated_urls += self.resource_versions
        if not (downloads or objects or self.resource_versions):
            return None
        return DownloadObservation(
            requests=list(downloads.values()),
            objects=[(*fields,) for fields in objects],
            versions=list(map(tuple, self.resource_versions.values())),
        )

    @staticmethod
    def find_changes(observation: DownloadObservation) -> Iterator[Reason]:
        results = chain(
            ((fields[0], is_download_current(Download(*fields))) for fields in observation["requests"]),
            ((fields[0], is_object_current(RemoteObject(*fields))) for fields in observation["objects"]),
            ((fields[0], _is_version_current(*fields)) for fields in observation.get("versions", ())),
        )
        for url, is_current in results:
            if is_current is None:
                yield reasons.DownloadUnverifiable(url)
            elif not is_current:
                yield reasons.DownloadChanged(url)


def _is_version_current(url: str, package: str, version: str) -> bool | None:
    current_version = fetch_resource_version(url, package)
    return None if current_version is None else current_version == version
