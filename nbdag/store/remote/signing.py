"""Ed25519 keys and signatures. A private key is 32 random bytes in Base64. A public key is hexadecimal."""

import base64
import os
import re
from importlib.util import find_spec

from nbdag.core.errors import NbdagError

PRIVATE_KEY_BYTES = 32
PUBLIC_KEY_PREFIX = "ed25519-"
PUBLIC_KEY_PATTERN = re.compile(f"{PUBLIC_KEY_PREFIX}[0-9a-f]{{64}}")


def require_remote_extra() -> None:
    if not (find_spec("cryptography") and find_spec("fsspec")):
        raise NbdagError("the remote cache needs more packages: `pip install 'nbdag[remote]'`.")


def generate_private_key() -> str:
    return base64.b64encode(os.urandom(PRIVATE_KEY_BYTES)).decode()


def parse_public_key(text: str, origin: str = "") -> str:
    """Return the public key in `text`, or raise `NbdagError`.

    The error omits `text`, which may be a private key that was pasted by mistake.
    """
    if not PUBLIC_KEY_PATTERN.fullmatch(public_key := text.strip()):
        raise NbdagError(
            f"a public key{origin} must be `{PUBLIC_KEY_PREFIX}` and 64 hexadecimal digits, "
            "as `nbdag remote key` prints it."
        )
    return public_key


class SigningKey:
    def __init__(self, text: str, origin: str) -> None:
        """`origin` is the variable or the file from which the private key `text` was read."""
        require_remote_extra()
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self.origin = origin
        self.text = text.strip()
        try:
            self._key = Ed25519PrivateKey.from_private_bytes(base64.b64decode(self.text, validate=True))
        except ValueError:
            raise NbdagError(
                f"{origin} is not a private key: {PRIVATE_KEY_BYTES} bytes in Base64, "
                f"as `openssl rand -base64 {PRIVATE_KEY_BYTES}` prints them."
            ) from None
        self.public_key = PUBLIC_KEY_PREFIX + self._key.public_key().public_bytes_raw().hex()

    def sign_message(self, message: bytes) -> bytes:
        return self._key.sign(message)


def is_signature_valid(public_key: str, signature: bytes, message: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key.removeprefix(PUBLIC_KEY_PREFIX)))
        key.verify(signature, message)
    except InvalidSignature, ValueError:
        return False
    return True
