"""The integration for sklearn."""

from nbdag.integrations.sklearn import estimator_and_dataset_pickling, options, state_readers  # noqa: F401
