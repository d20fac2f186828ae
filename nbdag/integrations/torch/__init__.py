"""The integration for torch."""

from nbdag.integrations.torch import data_loader_workers, options, random_state, tensors, training  # noqa: F401
