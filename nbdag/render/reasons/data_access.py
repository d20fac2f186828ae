"""The text of the reasons in `core.reasons.data_access`."""

from nbdag.core.reasons import data_access
from nbdag.render.reasons.template import Templates

TEMPLATES: Templates = {
    data_access.QueriedServer: 'it queried {product}. Add `ttl=1h` or `version="…"` to reuse it',
    data_access.WroteToDatabase: "it writes to {database}. Move slow queries to a task that only reads",
    data_access.UsedUncommittedWrites: (
        "its {product} connection has uncommitted writes. Call `commit()` after writing"
    ),
    data_access.UsedPendingRows: (
        "a cursor has rows left to fetch. Execute the query and fetch its rows in one cell"
    ),
    data_access.UsedOpaqueConnection: (
        "{database} has functions or tables from Python that cannot be inspected. "
        "Keep a connection of your own in a variable"
    ),
    data_access.DatabaseChanged: "{database} changed",
    data_access.ChangedWhileRunning: (
        "`{path}` changed after it was read. Run the task again when the file is complete"
    ),
    data_access.OpenedTooManyFiles: "it opened more files than could be tracked. Name them with `files=`",
    data_access.WorkerUsedEnvironment: (
        "its worker processes read environment variables. Pass the values as arguments"
    ),
    data_access.DownloadHasNoValidator: (
        "it downloaded from {host}, which sends no ETag or usable Last-Modified. "
        'Add `ttl=1h` or `version="…"` to reuse it'
    ),
    data_access.DownloadUsedCredentials: (
        'it sent credentials or custom headers to {host}. Add `ttl=1h` or `version="…"` to reuse it'
    ),
    data_access.DownloadChanged: "`{url}` changed",
    data_access.DownloadUnverifiable: (
        "`{url}` could not be revalidated. Add `ttl=1h` or `cache=on` to reuse it offline"
    ),
}
