"""The integration for the Hugging Face Hub, where a repository's commit determines all of its files."""

import re
import sys
from importlib import import_module
from urllib.parse import quote, unquote

from nbdag.observe import audit_hooks
from nbdag.observe.http_requests import REVALIDATION_TIMEOUT_SECONDS, HttpExchange
from nbdag.observe.versioned_services import VERSIONED_SERVICES, VersionedService

_REPOSITORY = r"(?P<repository>[\w.-]+(?:/[\w.-]+)??)"
FILE_PATH_PATTERN = re.compile(
    rf"/(?:api/resolve-cache/)?(?:(?P<type>model|dataset|space)s/)?{_REPOSITORY}"
    r"/(?:resolve/|(?=[0-9a-f]{40}/))(?P<revision>[^/?]+)/"
)
METADATA_PATH_PATTERN = re.compile(
    rf"/api/(?P<type>model|dataset|space)s/{_REPOSITORY}(?:/(?:revision|tree)/(?P<revision>[^/?]+).*)?"
)
COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}")
# The client uses this response only to compose its `User-Agent` header.
USER_AGENT_DATA_PATH = "/api/agent-harnesses"
ABSENT_STATUSES = (401, 404)  # The Hub answers an anonymous request for a missing repository with 401.


def _find_revision_url(exchange: HttpExchange) -> str | None:
    """Return the API URL of the repository revision that `exchange` reads.

    Return "" if the response cannot affect the task, and None if no revision determines the response.
    """
    endpoint = import_module("huggingface_hub.constants").ENDPOINT
    if exchange.method not in ("GET", "HEAD") or not exchange.url.startswith(f"{endpoint}/"):
        return None
    if (path := exchange.url.removeprefix(endpoint)) == USER_AGENT_DATA_PATH:
        return ""
    metadata_match = METADATA_PATH_PATTERN.fullmatch(path)
    match = metadata_match or FILE_PATH_PATTERN.match(path)
    if not match or exchange.status >= 500 or (metadata_match and _is_direct_api_call()):
        return None
    revision = quote(unquote(match["revision"] or "main"), safe="")
    return f"{endpoint}/api/{match['type'] or 'model'}s/{match['repository']}/revision/{revision}"


def _is_direct_api_call() -> bool:
    """Return whether the user's code requested repository metadata itself, as with `model_info`.

    The user's code can then read fields that change without a commit, such as the number of downloads. The
    result is False if the request came from a download function, or from a library such as Transformers.
    """
    library_modules = []
    for frame in audit_hooks.iter_caller_frames():
        if audit_hooks.classify_source_file(frame.f_globals.get("__file__")) == "user":
            break
        library_modules.append(str(frame.f_globals.get("__name__")))
    return not any(
        name.startswith(("huggingface_hub.file_download", "huggingface_hub._snapshot_download"))
        or name.partition(".")[0] not in ("huggingface_hub", "httpx", "httpx2", "requests", "urllib3")
        for name in library_modules
        if name.partition(".")[0] not in sys.stdlib_module_names
    )


def _fetch_commit(revision_url: str) -> str:
    if COMMIT_PATTERN.fullmatch(revision := revision_url.rpartition("/")[2]):
        return revision
    utilities = import_module("huggingface_hub.utils")
    endpoint = import_module("huggingface_hub.constants").ENDPOINT
    if not revision_url.startswith(f"{endpoint}/"):  # The user's token is sent only to the configured Hub.
        raise ValueError(f"`HF_ENDPOINT` is now {endpoint}")
    response = utilities.get_session().get(
        revision_url, headers=utilities.build_hf_headers(), timeout=REVALIDATION_TIMEOUT_SECONDS
    )
    if response.status_code in ABSENT_STATUSES:
        return "absent"
    return str(response.raise_for_status().json()["sha"])


VERSIONED_SERVICES.register("huggingface_hub", VersionedService(_find_revision_url, _fetch_commit))
