"""The integration for statsmodels."""

from nbdag.integrations.statsmodels import model_data_pickling  # noqa: F401
