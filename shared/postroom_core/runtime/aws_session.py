"""The HTTP session for every AWS client. Pass it as `AioConfig(http_session_cls=VerifyingSession)`."""

import ssl

from aiobotocore.httpsession import AIOHTTPSession


class VerifyingSession(AIOHTTPSession):  # type: ignore[misc]
    """aiobotocore 2.25 accepts a certificate for another host, and behind a proxy it accepts any certificate."""

    def _get_ssl_context(self) -> ssl.SSLContext:
        context: ssl.SSLContext = super()._get_ssl_context()
        # botocore turns this off because urllib3 checks the name itself, which aiohttp does not.
        context.check_hostname = True
        return context

    def _setup_proxy_ssl_context(self, proxy_url: str) -> ssl.SSLContext:
        return super()._setup_proxy_ssl_context(proxy_url) or self._get_ssl_context()
