"""Reads a PostgreSQL URL as libpq does, including the options that hosting services add.

asyncpg sends each option that it does not know to the server as a setting, and ignores some that it does know. So every
option is either honoured here or refused by name. A message never quotes a value, which could be a password.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from postroom_core.runtime.postgres.tls import TLS_OPTIONS, Tls, read_tls

CONNECT_SECONDS = 10
POOL_WAIT_SECONDS = 30
# Enqueue holds a lock on one connection while it handles a suspect command on another.
MIN_CONNECTIONS = 2

# As in libpq, `?` and `#` may stand in a password. SQLAlchemy's URLs name a driver after a plus.
_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<login>[^/]*)@)?(?P<hosts>[^/?]*)(?:/(?P<name>[^?]*))?(?:\?(?P<query>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:]*))(?::(?P<port>[0-9]*))?")
_HOST = re.compile(r"/.*|([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]+(%\w+)?", re.IGNORECASE | re.ASCII)
_NOT_A_URL = "it is not a URL; percent-encode special characters in the password"

_ALIASES = {"database": "dbname", "unix_sock": "host", "ssl-mode": "sslmode"}
# Vercel adds the first two to Supabase's URLs as labels. The third asks node-postgres to behave as libpq does.
_LABELS = ("supa", "workaround", "uselibpqcompat")
# These variables affect where a connection goes or how safe it is. asyncpg reads libpq's other variables itself.
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "host": "PGHOST",
    "port": "PGPORT",
    "require_auth": "PGREQUIREAUTH",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
_FOR_ASYNCPG = ("user", "password", "dbname", "passfile", "krbsrvname", "gsslib", "target_session_attrs")
_SOCKET_OPTIONS = ("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout")

# Any other value of these asks for something that asyncpg cannot do, or for a server that Postroom cannot write to.
_SUPPORTED_VALUES = {
    "client_encoding": ("utf8", "utf-8", "auto"),
    "gssdelegation": ("0",),
    "gssencmode": ("disable", "prefer"),
    "gsslib": ("gssapi", "sspi"),
    "load_balance_hosts": ("disable", "random"),
    "max_protocol_version": ("3.0", "3.2", "latest"),
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "off", "no"),
    "sslcertmode": ("allow",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
    "target_session_attrs": ("any", "read-write", "primary"),
}
_NO_OAUTH = "log in with a password or a client certificate"
_REFUSED = {
    "require_auth": "sslmode=verify-full makes sure of the server before the login",
    "requirepeer": "keep the socket in a folder that only the server's user can write to",
    "service": "write the service's settings into the URL",
    "servicefile": "write the service's settings into the URL",
    "socket_timeout": "remove it, as Postroom limits each statement's time itself",
    "sslcrldir": "name one file of revocation lists in sslcrl",
    "sslidentity": "name PEM files in sslcert and sslkey",
    "sslkeylogfile": "set SSLKEYLOGFILE",
    "scram_client_key": "give the password",
    "scram_server_key": "give the password",
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), _NO_OAUTH),
}
# A pooler may ignore a setting that it does not know, so a misspelt `sslmode` must not get as far as the server.
_SOUNDS_LIKE_SECURITY = re.compile(r"ssl|tls|gss|cert|channel|encrypt", re.IGNORECASE)


@dataclass(frozen=True, slots=True, repr=False)
class DatabaseUrl:
    servers: list[tuple[str | None, int | None]]
    """The hosts and ports to try in turn. None stands for asyncpg's default."""
    random_order: bool
    connect_seconds: int | None
    """The timeout for each server."""
    tls: Tls
    asyncpg_options: dict[str, str]
    socket_options: dict[str, int]
    server_settings: dict[str, str]
    connection_limit: int | None
    pool_wait_seconds: int | None


def read_database_url(url: str, environ: Mapping[str, str] = os.environ) -> DatabaseUrl:
    """Raises ValueError with a message that is safe to show."""
    options = _options_in(url)
    if "hostaddr" in options:
        if "host" in options:
            raise ValueError("the option hostaddr is not supported beside a host; give only one of them")
        options["host"] = options.pop("hostaddr")
    options = {name: environ[variable] for name, variable in _VARIABLES.items() if environ.get(variable)} | options
    _refuse_unsupported(options)

    servers = _servers(options.pop("host", ""), options.pop("port", ""))
    over_tcp = all(host and not host.startswith("/") for host, _ in servers)
    tls = read_tls(_take(options, TLS_OPTIONS), over_tcp=over_tcp)
    random_order = options.get("load_balance_hosts") == "random"
    asyncpg_options = _take(options, _FOR_ASYNCPG)
    socket_options = {name: _number(name, value) for name, value in _take(options, _SOCKET_OPTIONS).items()}
    # For these two, as in libpq and Prisma, 0 means no limit.
    connect_seconds = _number("connect_timeout", options.pop("connect_timeout", str(CONNECT_SECONDS))) or None
    pool_wait_seconds = _number("pool_timeout", options.pop("pool_timeout", str(POOL_WAIT_SECONDS))) or None
    limit = options.pop("connection_limit", None)
    _take(options, (*_SUPPORTED_VALUES, *_LABELS, "pgbouncer"))
    return DatabaseUrl(
        servers=servers,
        random_order=random_order,
        connect_seconds=connect_seconds,
        tls=tls,
        asyncpg_options=asyncpg_options,
        socket_options=socket_options,
        server_settings=_server_settings(options),
        connection_limit=_number("connection_limit", limit, MIN_CONNECTIONS) if limit else None,
        pool_wait_seconds=pool_wait_seconds,
    )


def _options_in(url: str) -> dict[str, str]:
    """Returns all parts of the URL under libpq's names. Options after the `?` override the parts before it."""
    parts = _URL.fullmatch(url)
    if parts is None:
        raise ValueError("it must start with postgresql://")
    addresses = [_HOST_AND_PORT.fullmatch(one) for one in parts["hosts"].split(",")]
    found = [one for one in addresses if one]
    pairs = [pair.partition("=") for pair in (parts["query"] or "").split("&") if pair]
    # A slash in the password pushes the `@` into the database's name.
    if len(found) < len(addresses) or "@" in (parts["name"] or ""):
        raise ValueError(_NOT_A_URL)
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError("each option after the ? must be name=value")
    user, _, password = (parts["login"] or "").partition(":")
    given = [
        ("user", user),
        ("password", password),
        ("host", ",".join(one["ipv6"] or one["host"] for one in found)),
        ("port", ",".join(one["port"] or "" for one in found) if any(one["port"] for one in found) else ""),
        ("dbname", parts["name"] or ""),
        # libpq does not decode a plus. But in `options` a plus can only be a form encoder's space.
        *((name, value.replace("+", " ") if name == "options" else value) for name, _, value in pairs),
    ]
    return {_ALIASES.get(name, _decode(name)): _decode(value) for name, value in given if value}


def _decode(text: str) -> str:
    decoded = unquote(text, errors="surrogateescape")
    if re.search("[\0\ud800-\udfff]", decoded):
        raise ValueError(_NOT_A_URL)
    return decoded


def _take(options: dict[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: options.pop(name) for name in names if name in options}


def _refuse_unsupported(options: dict[str, str]) -> None:
    for name, value in options.items():
        if name in _REFUSED:
            raise ValueError(f"the option {name} is not supported; {_REFUSED[name]}")
        if name in _SUPPORTED_VALUES and value.lower() not in _SUPPORTED_VALUES[name]:
            raise ValueError(f"the option {name} is supported only as {' or '.join(_SUPPORTED_VALUES[name])}")
    if options.get("pgbouncer", "false") != "false":
        raise ValueError(
            "the option pgbouncer marks a pooler that cannot keep prepared statements; "
            "use the service's direct or session-mode URL"
        )
    options |= {name: options[name].lower() for name in _SUPPORTED_VALUES if name in options}


def _servers(host_list: str, port_list: str) -> list[tuple[str | None, int | None]]:
    hosts = host_list.split(",")
    if not all(_HOST.fullmatch(host) for host in hosts if host):
        raise ValueError("the host must be a name, an address or a socket's folder; percent-encode the password")
    ports = [_number("port", port, 1, 65535) if port else None for port in port_list.split(",")]
    if len(ports) not in (1, len(hosts)):
        raise ValueError("the option port must hold one port, or one for each host")
    return [(host or None, ports[index % len(ports)]) for index, host in enumerate(hosts)]


def _number(name: str, value: str, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    if not (re.fullmatch("[0-9]{1,10}", value) and minimum <= int(value) <= maximum):
        raise ValueError(f"the option {name} must be a whole number from {minimum} to {maximum}")
    return int(value)


def _server_settings(rest: dict[str, str]) -> dict[str, str]:
    """The remaining options go to the server, which refuses a setting that it does not have."""
    rest.setdefault("application_name", rest.pop("fallback_application_name", "postroom"))
    # `schema` is Prisma's option. Poolers refuse `search_path`, so it is not sent for the default schema.
    if (schema := rest.pop("schema", "public")) != "public":
        rest["search_path"] = '"{}"'.format(schema.replace('"', '""'))
    for name in rest:
        if not re.fullmatch(r"[\w.-]{1,63}", name, re.ASCII):
            raise ValueError(_NOT_A_URL)
        if _SOUNDS_LIKE_SECURITY.search(name):
            raise ValueError(f"there is no option {name}; libpq's are sslmode, sslrootcert, sslcert and sslkey")
    return rest
