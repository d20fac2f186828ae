"""The one detector of passwords, tokens and keys, for parameters, variables, the environment and source.

- `is_secret(name, value)`: whether a parameter or a variable is a secret, or contains one.
- `has_secret_literal(text)` and `redact_literals(text)`: the secrets that source code spells out.
- `SecretSet`: the secrets seen so far. It masks them in text and finds them in serialized data.
"""

from nbdag.core.secrets.literals import SECRET_MASK, has_secret_literal, redact_literals
from nbdag.core.secrets.secret_set import SecretSet
from nbdag.core.secrets.value_search import is_secret

__all__ = ["SECRET_MASK", "SecretSet", "has_secret_literal", "is_secret", "redact_literals"]
