"""The TLS settings of every connection that Postroom opens.

asyncpg and botocore build their own contexts, without Python's defaults, and so accept the same authorities.
`aws_session` adds the checks that botocore's lack.
"""

import ssl
from base64 import b64decode
from urllib.parse import parse_qsl, urlsplit


def _accepting_private_authorities(context: ssl.SSLContext) -> ssl.SSLContext:
    """The chain, the dates and the host's name are still verified.

    From Python 3.13 on, a default context also demands extensions that `openssl req -x509` and many company
    authorities leave out, such as a CA's key usage. curl, psql and earlier Pythons do not.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def client_context(cafile: str | None = None, capath: str | None = None, cadata: bytes | None = None) -> ssl.SSLContext:
    """Trusts the given authorities, or else the system's. Raises OSError if they cannot be read."""
    return _accepting_private_authorities(ssl.create_default_context(cafile=cafile, capath=capath, cadata=cadata))


def https_context() -> ssl.SSLContext:
    """Trusts what httpx does: SSL_CERT_FILE, SSL_CERT_DIR, or else the authorities that come with it."""
    # Here, so that a client which only uses the broker does not load it.
    import httpx

    return _accepting_private_authorities(httpx.create_ssl_context())


def broker_context(url: str) -> ssl.SSLContext | None:
    """None for `amqp://`. Given a context, aio-pika ignores the URL's TLS options, so they are applied here."""
    parts = urlsplit(url)
    if parts.scheme != "amqps":
        return None
    options = dict(parse_qsl(parts.query))
    context = client_context(options.get("cafile"), options.get("capath"), b64decode(options.get("cadata", "")) or None)
    if "certfile" in options:
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(options["certfile"], options.get("keyfile"), password="")
    if options.get("no_verify_ssl", "0") != "0":
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
