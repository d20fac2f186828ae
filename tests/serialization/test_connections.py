"""The digest of a server's address is the same for all credentials, and differs for another server."""

import pytest

from nbdag.serialization.connections import compute_address_digest


@pytest.mark.parametrize(
    "template",
    [
        {"host": "{host}", "password": "{secret}"},
        {"host": "{host}", "api_key": "{secret}"},
        {"host": "{host}", "aws_secret_access_key": "{secret}"},
        {"odbc_connect": "DRIVER=x;SERVER={host};UID=me;PWD={secret}"},
        {"dsn": "host={host} password={secret} dbname=shop"},
        {"conninfo": "postgresql://me:{secret}@{host}/shop"},
    ],
)
def test_address_digest_depends_on_host_and_not_on_secret(template):
    def compute_digest(host, secret):
        return compute_address_digest(
            {name: value.format(host=host, secret=secret) for name, value in template.items()}
        )

    expected = compute_digest("staging", "hunter22")
    assert compute_digest("staging", "tr0ub4dor") == expected != compute_digest("production", "hunter22")
