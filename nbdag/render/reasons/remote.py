"""The text of the reasons in `core.reasons.remote`."""

from nbdag.core.reasons import remote
from nbdag.render.reasons.template import Templates

TEMPLATES: Templates = {
    remote.RestoredFromRemote: "restored from remote",
    remote.RemoteNotUsed: "remote not used: {cause}",
    remote.RemoteMisconfigured: "{message}",
    remote.RemoteUnavailable: "it is unavailable ({message})",
    remote.RemoteTimedOut: "it did not respond in time",
    remote.RemoteNotFound: "its directory or bucket does not exist",
    remote.RemoteObjectMissing: "one of its files is missing",
    remote.RemoteChunkCorrupt: "one of its files is damaged",
    remote.RemoteManifestInvalid: "a manifest is damaged, or its signature is invalid",
    remote.RemoteManifestMismatch: "a manifest was signed for another result",
    remote.RemoteSignerUntrusted: "its result is signed by the untrusted key `{public_key}`",
    remote.RemotePlatformDiffers: "its result was computed on {platform}",
    remote.RemoteSlowerThanTask: "the task is quicker to run than to download",
    remote.PathOutsideProject: "the result names `{path}`, which is outside the project",
    remote.DependsOnLocation: "it depends on the absolute path of the project or of Python",
    remote.DependsOnFileMetadata: "it depends on the times or the mode of `{path}`",
    remote.DependsOnSecret: "it holds or depends on a secret",
    remote.ResultOverridden: "it is pinned or accepted",
}
