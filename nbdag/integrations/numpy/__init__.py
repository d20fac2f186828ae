"""The integration for numpy."""

from nbdag.integrations.numpy import (  # noqa: F401
    arrays,
    non_array_values,
    options_and_random_state,
    read_only_api,
    state_readers,
)
