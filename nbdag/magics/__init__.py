"""The `%%task` and `%dag` magics."""
