"""Translates the TLS options of a PostgreSQL URL, so that asyncpg behaves as libpq would."""

import os
import ssl
from dataclasses import dataclass

import certifi

_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_VERSIONS = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_CHOICES = {
    "sslmode": (*_MODES, "no-verify"),
    "ssl": (*_MODES, "true", "1", "false", "0"),
    "requiressl": ("0", "1"),
    "sslaccept": ("strict", "accept_invalid_certs"),
    "channel_binding": ("disable", "prefer", "require"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": _VERSIONS,
    "ssl_max_protocol_version": _VERSIONS[2:],
}
TLS_OPTIONS = (*_CHOICES, "sslrootcert", "sslcrl", "sslcert", "sslkey", "sslpassword")

# Other drivers use these names for the modes.
_SPELLINGS = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
_LIBPQ_AUTHORITIES = "~/.postgresql/root.crt"

CHANNEL_BINDING_NOTICE = (
    "the driver cannot bind the login to the TLS channel, so channel_binding=require is applied as "
    "sslmode=verify-full, which makes sure of the server by its certificate"
)


@dataclass(frozen=True, slots=True, repr=False)
class Tls:
    options: dict[str, str]
    """The options to pass to asyncpg."""
    asked_by: str
    """The option that decided the mode. The error names it when a server does not meet it."""
    replaces_channel_binding: bool

    @property
    def verifies(self) -> bool:
        return "sslrootcert" in self.options and self.options["sslmode"] in _MODES[3:]


def read_tls(given: dict[str, str], *, over_tcp: bool) -> Tls:
    """Where options ask for different things, the strictest decides. Raises ValueError."""
    for name, choices in _CHOICES.items():
        if given.get(name, choices[0]) not in choices:
            raise ValueError(f"the option {name} must be one of {', '.join(choices)}")
    binding = given.get("channel_binding") == "require"
    if binding and not over_tcp:
        raise ValueError("the option channel_binding=require needs TLS, which a Unix socket does not use")
    mode, asked_by = _strictest_mode(given)
    if given.get("sslnegotiation") == "direct" and mode not in _MODES[3:]:
        raise ValueError("the option sslnegotiation=direct needs sslmode=require or stricter")
    if mode == "disable":
        return Tls({"sslmode": mode}, asked_by, replaces_channel_binding=False)

    ours = ("ssl", "requiressl", "sslaccept", "channel_binding", "sslrootcert")
    options = {name: value for name, value in given.items() if name not in ours} | {"sslmode": mode}
    for name in options.keys() & {"sslcrl", "sslcert", "sslkey"}:
        options[name] = os.path.expanduser(options[name])  # noqa: PTH111
    if authorities := _authorities(given.get("sslrootcert"), mode):
        options["sslrootcert"] = authorities
    _check_files(options)
    return Tls(options, asked_by, replaces_channel_binding=binding)


def _strictest_mode(given: dict[str, str]) -> tuple[str, str]:
    named = {name: given[name] for name in ("sslmode", "ssl") if name in given}
    asked = {f"{name}={value}": _SPELLINGS.get(value, value) for name, value in named.items()}
    if given.get("requiressl") == "1":
        asked["requiressl=1"] = "require"
    # libpq's default, `prefer`, would go on without TLS, or with a server that the named authority does not know.
    if not asked and "sslrootcert" in given:
        asked["sslrootcert"] = "verify-ca"
    # Anyone can get a certificate from a public authority, so `system` means nothing unless the name is checked.
    for name, value in (("channel_binding", "require"), ("sslrootcert", "system"), ("sslaccept", "strict")):
        if given.get(name) == value:
            asked[f"{name}={value}"] = "verify-full"
    if not asked:
        return "prefer", "sslmode=prefer"
    strictest, weakest = (choose(asked, key=lambda option: _MODES.index(asked[option])) for choose in (max, min))
    if asked[weakest] == "disable" != asked[strictest]:
        raise ValueError(f"the options {weakest} and {strictest} contradict each other")
    return asked[strictest], strictest


def _authorities(named: str | None, mode: str) -> str | None:
    # Path.expanduser would raise for a user without a home folder, such as the image's.
    file = os.path.expanduser(named or _LIBPQ_AUTHORITIES)  # noqa: PTH111
    if named != "system" and (named or os.path.exists(file)):  # noqa: PTH110
        return file
    if mode == "verify-ca":
        raise ValueError("the option sslmode=verify-ca needs the authority's PEM file in sslrootcert")
    return (ssl.get_default_verify_paths().cafile or certifi.where()) if mode == "verify-full" else None


def _check_files(options: dict[str, str]) -> None:
    """Checks the files now, because asyncpg reads them for each connection and does not say which is wrong."""
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in ("sslrootcert", "sslcrl"):
        try:
            if name in options:
                trial.load_verify_locations(options[name])
        except OSError:
            raise ValueError(f"the option {name} must name a PEM file that this process can read") from None
    try:
        if "sslcert" in options:
            key = options.get("sslkey") or os.environ.get("PGSSLKEY")
            trial.load_cert_chain(options["sslcert"], key, options.get("sslpassword", ""))
    except OSError:
        raise ValueError(
            "the options sslcert and sslkey must name a readable PEM certificate and its key, with sslpassword if "
            "that is encrypted; the server's authority goes in sslrootcert"
        ) from None
