"""The TLS settings of every connection that Postroom opens.

asyncpg and botocore build their own contexts, without Python's strict flags, so they accept the same authorities.
The server's `aws_session` module adds the checks that botocore's contexts lack.
"""

import ssl
from base64 import b64decode
from urllib.parse import parse_qsl, urlsplit


def _accept_private_authorities(context: ssl.SSLContext) -> ssl.SSLContext:
    """Turns off strict X.509 checking. The chain, the dates and the host name are still verified.

    From Python 3.13 on, a default context also demands extensions that `openssl req -x509` and many company
    authorities leave out, such as a CA's key usage. curl, psql and earlier Pythons do not.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def client_context(cafile: str | None = None, capath: str | None = None, cadata: bytes | None = None) -> ssl.SSLContext:
    """Trusts the given authorities, or else the system's. Raises OSError if they cannot be read."""
    return _accept_private_authorities(ssl.create_default_context(cafile=cafile, capath=capath, cadata=cadata))


def https_context() -> ssl.SSLContext:
    """Trusts the same authorities as httpx: those in SSL_CERT_FILE or SSL_CERT_DIR, or else certifi's."""
    # This import is here so that a client that uses only the broker does not load httpx.
    import httpx

    return _accept_private_authorities(httpx.create_ssl_context())


def broker_context(url: str) -> ssl.SSLContext | None:
    """Returns None for `amqp://`. It applies the URL's TLS options, which aio-pika ignores when given a context."""
    parts = urlsplit(url)
    if parts.scheme != "amqps":
        return None
    options = dict(parse_qsl(parts.query))
    context = client_context(options.get("cafile"), options.get("capath"), b64decode(options.get("cadata", "")) or None)
    if "certfile" in options:
        # Without a password, OpenSSL would prompt on the terminal if the key is encrypted.
        context.load_cert_chain(options["certfile"], options.get("keyfile"), password="")
    if options.get("no_verify_ssl", "0") != "0":
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
