"""The integration for tokenizers."""

from nbdag.integrations.tokenizers import tokenizer_state  # noqa: F401
