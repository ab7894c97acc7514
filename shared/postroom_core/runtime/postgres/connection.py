"""Opens one connection to PostgreSQL as its URL asks, and explains a failure."""

import asyncio
import random
import re
import socket
import ssl
from typing import Any, cast
from urllib.parse import urlencode

import asyncpg

from postroom.errors import PostroomError
from postroom_core.runtime.postgres.url import DatabaseUrl

# macOS calls the first one TCP_KEEPALIVE and lacks the last. libpq, too, skips what a system does not have.
_TCP_OPTIONS = {
    "keepalives_idle": getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", None),
    "keepalives_interval": socket.TCP_KEEPINTVL,
    "keepalives_count": socket.TCP_KEEPCNT,
    "tcp_user_timeout": getattr(socket, "TCP_USER_TIMEOUT", None),
}
_POOLER_STATE = "08P01"
# These states mean an unknown setting, a wrong value, a setting that a session cannot change, and malformed `options`.
_SETTING_STATES = ("42704", "22023", "55P02", "42601", _POOLER_STATE)
# Callers explain these themselves: a failed login, a missing database or privilege, and a temporary outage.
_EXPLAINED_ELSEWHERE = ("28", "3D", "42501", "08", "53", "57", "58")


class CannotConnectError(PostroomError, ConnectionError):
    """It is a ConnectionError and so counts as an outage. A running process then waits and loses nothing."""


class UrlRefusedError(CannotConnectError):
    """The server answers, but not as the URL demands. Waiting will not help a process that has just started."""


async def connect(url: DatabaseUrl, statement_seconds: float | None) -> Any:
    """Opens an asyncpg connection to the first of the URL's servers that accepts it and meets the options."""
    *others, last = random.sample(url.servers, len(url.servers)) if url.random_order else url.servers
    for server in others:
        try:
            return await _connect_to(server, url, statement_seconds)
        except (OSError, asyncpg.CannotConnectNowError):
            continue
    return await _connect_to(last, url, statement_seconds)


async def _connect_to(server: tuple[str | None, int | None], url: DatabaseUrl, statement_seconds: float | None) -> Any:
    try:
        connection = await asyncpg.connect(
            f"postgresql://?{urlencode(url.asyncpg_options | url.tls.options)}",
            host=server[0],
            port=server[1],
            server_settings=url.server_settings,
            timeout=url.connect_seconds,
            command_timeout=statement_seconds,
        )
    except Exception as error:
        raise _explain(error, url) or error from None
    try:
        _set_socket_options(transport_of(connection).get_extra_info("socket"), url.socket_options)
    except BaseException:
        connection.terminate()
        raise
    return connection


def _explain(error: Exception, url: DatabaseUrl) -> CannotConnectError | None:
    """Returns a clearer error, if there is one. It never has the server's text, which can quote the URL."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return UrlRefusedError(
            f"{url.tls.asked_by} refuses the server's certificate ({error.verify_message.rstrip('.')}); "
            "use a host name that it lists, and name its authority's PEM file in sslrootcert"
        )
    if isinstance(error, ssl.SSLError) and error.reason and "EOF" not in error.reason:
        return UrlRefusedError(f"TLS failed ({error.reason}); compare the ssl options with the server's settings")
    if isinstance(error, ConnectionError) and "rejected SSL upgrade" in str(error):
        return UrlRefusedError(f"{url.tls.asked_by} needs TLS, which the server does not offer")
    if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
        return CannotConnectError("no server is writable, as target_session_attrs demands")
    if isinstance(error, asyncpg.PostgresError):
        return _explain_server_error(error, url)
    if isinstance(error, ValueError | RuntimeError):
        # asyncpg raises these when a PG* variable or a file in ~/.postgresql is wrong, or GSSAPI is missing.
        return UrlRefusedError(f"the driver refuses it ({type(error).__name__}); check the PG* variables too")
    return None


def _explain_server_error(error: Any, url: DatabaseUrl) -> CannotConnectError | None:
    state = error.sqlstate or ""
    if state in _SETTING_STATES:
        words = re.findall(r"[\w.-]+", str(error).lower())
        named = [name for name in url.server_settings if name.lower() in words]
        # PostgreSQL names only the setting inside `options`. A pooler uses its one state for every other fault too.
        if "options" in url.server_settings and state != _POOLER_STATE:
            named.append("options")
        if named:
            return UrlRefusedError(f"the server refuses the option {named[0]}; remove or correct it")
    if state.startswith(_EXPLAINED_ELSEWHERE):
        return None
    return CannotConnectError(f"the server turned the connection down (SQLSTATE {state}); check the user and the host")


def transport_of(connection: Any) -> asyncio.BaseTransport:
    """asyncpg has no option for keepalives, does not say whether it chose TLS, and has no public way to its socket."""
    return cast(asyncio.BaseTransport, connection._transport)


def _set_socket_options(sock: Any, options: dict[str, int]) -> None:
    if sock.family == socket.AF_UNIX:
        return
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, min(options.get("keepalives", 1), 1))
    for name, number in _TCP_OPTIONS.items():
        try:
            if number and options.get(name):
                sock.setsockopt(socket.IPPROTO_TCP, number, options[name])
        except OSError:
            raise UrlRefusedError(f"the option {name} is higher than this system allows") from None
