"""Secrets that source code spells out."""

import pytest

from nbdag.core.secrets import SECRET_MASK, has_secret_literal, redact_literals


@pytest.mark.parametrize(
    "source",
    [
        'db_pass = "hunter2"',
        'password: str = r"hunter2"',
        "connect(user='me', password='hunter2')",
        'settings = {"user": "me", "password": "hunter2"}',
        'os.environ["API_KEY"] = "hunter2"',
        'os.getenv("DB_PASSWORD", "hunter2")',
        'get(url, auth=("me", "hunter2"))',
        'smtp.login(user, "hunter2")',
        'create_engine(f"postgresql://me:hunter2@{host}/db")',
        'connect("host=db password=hunter2 user=me")',
        "%env DB_PASSWORD=hunter2",
        "PGPASSWORD=hunter2 psql -h db",
        "!mysql --password=hunter2",
        "run(\"CREATE USER me PASSWORD 'hunter2'\")",
    ],
)
def test_literal_is_masked(source):
    assert redact_literals(source) == source.replace("hunter2", SECRET_MASK)


@pytest.mark.parametrize(
    "source",
    [
        "connect(password=db_pass, token=token2)",
        'password = os.environ["DB_PASSWORD"]',
        'password = getpass("Password: ")',
        "DB_PASSWORD=read_password()",
        'url = f"postgresql://me:{password}@db/x?token={token}"',
        'frame.merge(other, key="id", sort_key="created_2024_01")',
        'tokenizer = load("bert-base-2", pad_token="[PAD]", max_tokens=100)',
        'if token == "the": pass',
        'PGPASSWORD="$DB_PASSWORD" psql',
    ],
)
def test_reference_is_not_a_literal(source):
    assert not has_secret_literal(source)
