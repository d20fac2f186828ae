"""Which named values are secrets."""

from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from nbdag.core.secrets import is_secret
from nbdag.core.secrets.value_search import iter_secrets

Login = namedtuple("Login", "user password")


@dataclass(slots=True)
class SlottedLogin:
    password: str


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "DB_PASS",
        "PGPASSWORD",
        "MYSQL_PWD",
        "apiKey",
        "hf_token",
        "token",
        "aws_secret_access_key",
        "password_prod",
        "API_KEY_2",
        "SECRET_KEY_BASE",
        "client-secret",
    ],
)
def test_secret_is_detected_by_name(name):
    assert list(iter_secrets(name, "hunter2")) == ["hunter2"]


@pytest.mark.parametrize(
    "name",
    [
        "tokenizer",
        "max_tokens",
        "sort_key",
        "author",
        "path",
        "passes",
        "key",
        "token_file",
        "eos_token",
        "pass_threshold",
        "first_pass",
        "secretary",
        "password_column",
        "SSH_AUTH_SOCK",
        "bypass",
        "passenger",
    ],
)
def test_other_names_are_not_secrets(name):
    assert not is_secret(name, "hunter2")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pass_threshold", 0.75),
        ("password", 0.75),
        ("password", ""),
        ("password", "${DB_PASSWORD}"),
        ("use_auth_token", True),
        ("key", "id"),
        ("key", "9e107d9d372bb6826bd81d3542a419d6"),
        ("s3_key", "data/2024/a1b2c3d4.parquet"),
        ("customer_key", "customer_id_2024"),
        ("PWD", "/tmp/project"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/service.json"),
        ("url", "https://example.org:8080/@anne?sort_key=name&page=2"),
        ("model", "hf_dataset_v2_train_split"),
        ("title", "Bearer securities and their history"),
    ],
)
def test_ordinary_value_is_not_secret(name, value):
    assert not is_secret(name, value)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("url", "postgres://me:p%40ss@db/x", "p%40ss"),
        ("url", "redis://:p@ss1@db/0", "p@ss1"),
        ("dsn", "Server=db;Pwd=hunter2;Uid=me", "hunter2"),
        ("dsn", "host=db password='two words' user=me", "two words"),
        ("url", "https://example.org/?a=1&api_key=hunter2&b=2", "hunter2"),
        ("db", {"user": "anne", "password": 846291}, "846291"),
        ("credentials", {"user": "anne", "host": "db", "value": "hunter2"}, "hunter2"),
        ("auth", ("anne", "swordfish"), "swordfish"),
        ("login", Login("anne", "hunter2"), "hunter2"),
        ("login", SlottedLogin("hunter2"), "hunter2"),
        ("settings", [SimpleNamespace(db=SimpleNamespace(password="hunter2"))], "hunter2"),
        ("text", '{"password": "hunter2"}', "hunter2"),
        ("OPENAI_KEY", "made-up-7f3a9c51e2", "made-up-7f3a9c51e2"),
        ("login", "ghp_" + "a1" * 18, "ghp_" + "a1" * 18),
        ("header", "Bearer abcd1234", "abcd1234"),
        ("pem", "-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----", "MIIE"),
    ],
)
def test_secret_is_found_inside_value(name, value, expected):
    assert set(iter_secrets(name, value)) == {expected}


def test_word_named_token_is_secret_only_as_parameter():
    assert list(iter_secrets("token", "international")) == list(iter_secrets("token", 50256)) == []
    assert is_secret("token", "international")


def test_traversal_calls_no_user_code_and_survives_cycles():
    class Proxy:
        @property
        def __dict__(self):
            raise AssertionError

        def __getattribute__(self, name):
            raise AssertionError

    cycle = [Proxy(), {"password": "hunter2"}]
    cycle.append(cycle)
    assert list(iter_secrets("cycle", cycle)) == ["hunter2"]
