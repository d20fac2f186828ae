"""The integration for httpx2."""

from nbdag.integrations._httpx_api import register_client

register_client("httpx2")
