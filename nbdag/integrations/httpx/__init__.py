"""The integration for httpx."""

from nbdag.integrations._httpx_api import register_client

register_client("httpx")
