"""The integration for tqdm."""

from nbdag.integrations.tqdm import pandas_methods, progress_bar_pickling, progress_bar_widgets  # noqa: F401
