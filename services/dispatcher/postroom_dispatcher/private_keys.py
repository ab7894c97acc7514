"""Private keys from the environment."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key


def read_private_key(pem: str) -> PrivateKeyTypes | None:
    """None unless it is PEM without a password."""
    try:
        # Environment files often hold a key on one line, with its line breaks spelt out.
        return load_pem_private_key(pem.replace("\\n", "\n").encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
