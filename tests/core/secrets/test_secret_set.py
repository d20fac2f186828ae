"""Masking and searching for known secrets."""

import base64
import html
import json
from urllib.parse import quote_plus

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbdag.core.secrets import SECRET_MASK, SecretSet
from nbdag.core.secrets.secret_set import CHUNK_BYTES
from nbdag.serialization.snapshot_cache import take_snapshot


def make_secrets(**parameters):
    secrets = SecretSet()
    secrets.add_parameters(parameters)
    return secrets


@pytest.mark.parametrize("escape", [repr, json.dumps, html.escape, quote_plus, lambda text: repr(f'"{text}')])
def test_secret_is_masked_in_every_escaped_form(escape):
    password = "it's a\\b <é>"
    assert make_secrets(password=password).redact_text(escape(password)).strip("'\"") == SECRET_MASK


def test_percent_encoded_password_is_masked_when_decoded():
    assert make_secrets(url="postgres://me:p%40ss1@db").redact_text("p@ss1") == SECRET_MASK


def test_common_password_is_masked_only_as_a_password():
    secrets = make_secrets(password="postgres", db_pass="test")
    text = "postgres://postgres:{}@db/test: the test set, password=testing"
    assert secrets.redact_text(text.format("postgres")) == text.format(SECRET_MASK)
    assert secrets.find_origin([b"train test postgres"]) is None


def test_short_secret_is_masked_only_as_a_whole_word():
    secrets = make_secrets(password="plot", passcode=846291)
    assert secrets.redact_text("subplots 0.846291 18462910") == "subplots 0.846291 18462910"
    assert secrets.redact_text("plot, 846291.") == f"{SECRET_MASK}, {SECRET_MASK}."


@given(st.lists(st.sampled_from(["ab1", "ab1ab1", "a", "b1", "x", "\n", "1c"])), st.integers(1, 7))
def test_chunked_stream_is_masked_like_whole_text(pieces, chunk_length):
    secrets = make_secrets(password="ab1ab1", db_pass="ab1ab1c")
    text = "".join(pieces)
    output = pending = ""
    for offset in range(0, len(text), chunk_length):
        pending += text[offset : offset + chunk_length]
        complete = secrets.trim_incomplete_secret(pending)
        output += secrets.redact_text(complete)
        pending = pending[len(complete) :]
    assert output + secrets.redact_text(pending) == secrets.redact_text(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-32-le", "utf-32-be"])
def test_secret_is_found_across_chunk_boundary(encoding):
    data = bytes(CHUNK_BYTES - 3) + "hunter2".encode(encoding) + bytes(10)
    assert make_secrets(password="hunter2").find_origin([memoryview(data)]) == "password"


def test_array_of_numbers_is_not_searched():
    secrets = make_secrets(password="hunter22")
    array = np.frombuffer(b"hunter22" * 100_000, "f8").copy()
    assert secrets.find_origin(take_snapshot(array, None).buffers) is None
    assert secrets.find_origin(take_snapshot(array.view("S8").copy(), None).buffers) == "password"


@given(
    st.binary(max_size=8),
    st.binary(max_size=8),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]),
)
def test_secret_is_found_and_masked_in_base64(prefix, suffix, encode):
    secrets = make_secrets(password="s3~cr?et>>pw")
    encoded = encode(prefix + b"s3~cr?et>>pw" + suffix)
    assert secrets.find_origin([encoded]) == "password"
    assert SECRET_MASK in secrets.redact_text(encoded.decode())
    assert secrets.find_origin([encode(prefix + b"s3~cr!et>>pw" + suffix)]) is None
