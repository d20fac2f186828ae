"""Reasons that concern databases, downloads, and the files that other processes open."""

from nbdag.core.reasons.base import Reason


class QueriedServer(Reason, tag="queried_server"):
    product: str


class WroteToDatabase(Reason, tag="wrote_to_database"):
    database: str


class UsedUncommittedWrites(Reason, tag="used_uncommitted_writes"):
    product: str


class UsedPendingRows(Reason, tag="used_pending_rows"):
    pass


class UsedOpaqueConnection(Reason, tag="used_opaque_connection"):
    database: str


class DatabaseChanged(Reason, tag="database_changed"):
    database: str


class ChangedWhileRunning(Reason, tag="changed_while_running"):
    path: str


class OpenedTooManyFiles(Reason, tag="opened_too_many_files"):
    pass


class WorkerUsedEnvironment(Reason, tag="worker_used_environment"):
    """The task used a process pool and `os.environ`. Environment reads in the pool are not observed."""


class DownloadHasNoValidator(Reason, tag="download_has_no_validator"):
    """The response from `host` has no header, such as `ETag`, with which a change could be detected."""

    host: str


class DownloadUsedCredentials(Reason, tag="download_used_credentials"):
    host: str


class DownloadChanged(Reason, tag="download_changed"):
    url: str


class DownloadUnverifiable(Reason, tag="download_unverifiable"):
    url: str
