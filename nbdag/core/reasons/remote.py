"""Reasons why a result did not come from the remote cache, or is not published to it."""

from nbdag.core.reasons.base import Reason


class RestoredFromRemote(Reason, tag="restored_from_remote"):
    """The result was downloaded for this restore."""


class RemoteNotUsed(Reason, tag="remote_not_used"):
    """The remote did not supply the task's result. `cause` is another reason from this module."""

    cause: Reason


class RemoteMisconfigured(Reason, tag="remote_misconfigured"):
    """A key or a setting is invalid, or the extra `remote` is not installed."""

    message: str


class RemoteUnavailable(Reason, tag="remote_unavailable"):
    """The backend raised an error."""

    message: str


class RemoteTimedOut(Reason, tag="remote_timed_out"):
    """The remote sent nothing within the timeout."""


class RemoteNotFound(Reason, tag="remote_not_found"):
    """The directory or the bucket does not exist."""


class RemoteObjectMissing(Reason, tag="remote_object_missing"):
    """An object that the index or a manifest refers to does not exist."""


class RemoteChunkCorrupt(Reason, tag="remote_chunk_corrupt"):
    """A downloaded piece of a result's data does not match its SHA-256 digest."""


class RemoteManifestInvalid(Reason, tag="remote_manifest_invalid"):
    """A manifest does not match its digest or its signature, or cannot be parsed."""


class RemoteManifestMismatch(Reason, tag="remote_manifest_mismatch"):
    """An entry of the remote's index disagrees with the valid manifest that the entry points to.

    The entry names another signer than the manifest's, or a cache key for which the manifest has no result.
    """


class RemoteSignerUntrusted(Reason, tag="remote_signer_untrusted"):
    public_key: str


class RemotePlatformDiffers(Reason, tag="remote_platform_differs"):
    platform: str


class RemoteSlowerThanTask(Reason, tag="remote_slower_than_task"):
    """The download was expected to take longer than the task."""


class PathOutsideProject(Reason, tag="path_outside_project"):
    """The result depends on `path` or would write to it, and `path` is outside the project or in `.git`."""

    path: str


class DependsOnLocation(Reason, tag="depends_on_location"):
    """The result depends on the absolute path of the project or of the Python environment."""


class DependsOnFileMetadata(Reason, tag="depends_on_file_metadata"):
    """The task read the times or the mode of `path`, which differ in every clone."""

    path: str


class DependsOnSecret(Reason, tag="depends_on_secret"):
    """The record holds a secret or the digest of one."""


class ResultOverridden(Reason, tag="result_overridden"):
    """The user kept the result with the `pin` or `accept` command, so it is not shared with other users."""
