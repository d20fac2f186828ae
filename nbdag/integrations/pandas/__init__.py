"""The integration for pandas."""

from nbdag.integrations.pandas import excel_handles, frames, options, preview, read_only_api, state_readers  # noqa: F401
