"""A real OpenID Connect server, npm's oidc-provider, with accounts whose claims differ as providers' do."""

import json
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from postroom_cli.stack.ports import free_port
from tests.support.programs import find_node_package, find_program

CLIENT_SECRET = "a secret with + and % and : in it"
MANY_GROUPS = [f"CN=Project {number},OU=Groups,OU=Berlin,DC=corp,DC=example,DC=com" for number in range(1999)]


def _account(name, *groups, **faults):
    return {"claims": {"email": f"{name}@example.com", "email_verified": True, "groups": groups}, **faults}


ACCOUNTS = {
    "ana": _account("ana", "helpdesk", "football"),
    "root": _account("root", "admins"),
    "both": _account("both", "auditors", "clinic-a"),
    "guest": _account("guest", "football"),
    "unverified": {
        "claims": {
            "email": "ana@example.com",
            "email_verified": False,
            "preferred_username": "eve",
            "groups": "helpdesk",
        }
    },
    "nested": _account("nested", id_token={"realm_access": {"roles": ["helpdesk"]}, "email": "nested@example.com"}),
    "overage": _account("overage", "admins", id_token={"_claim_names": {"groups": "src1"}}),
    "audience": _account("audience", "admins", id_token={"aud": "another-client"}),
    "party": _account("party", "admins", id_token={"aud": ["postroom", "other"], "azp": "other"}),
    "issuer": _account("issuer", "admins", id_token={"iss": "https://other.example.com"}),
    "expired": _account("expired", "admins", id_token={"iat": 1_600_000_000, "exp": 1_600_003_600}),
    "swapped": _account("swapped", "admins", id_token={"sub": "ana"}),
    "busy": _account("busy", signer="certificate", id_token={"groups": [*MANY_GROUPS, "helpdesk"]}),
    "rotated": _account("rotated", "admins", signer="next"),
    **{signer: _account(signer, "admins", signer=signer) for signer in ("unpublished", "secret", "none")},
}


@dataclass
class IdentityProvider:
    issuer: str
    console_port: int
    """A console on this port of 127.0.0.1 has a registered redirect URI, as has https://console.test."""

    @property
    def settings(self):
        return {
            "POSTROOM_OIDC_ISSUER": self.issuer,
            "POSTROOM_OIDC_CLIENT_ID": "postroom",
            "POSTROOM_OIDC_CLIENT_SECRET": CLIENT_SECRET,
        }


@pytest.fixture(scope="module")
def identity_provider():
    find_node_package("oidc-provider")
    port = free_port()
    uris = [f"{origin}/oidc/callback" for origin in (f"http://127.0.0.1:{port}", "https://console.test")]
    clients = [{"client_id": "postroom", "client_secret": CLIENT_SECRET, "redirect_uris": uris}]
    script, given = Path(__file__).with_suffix(".mjs"), json.dumps({"accounts": ACCOUNTS, "clients": clients})
    with Popen([find_program("node"), script], stdin=PIPE, stdout=PIPE, text=True) as server:
        try:
            with server.stdin:
                server.stdin.write(given)
            yield IdentityProvider(next(line.split()[1] for line in server.stdout if line.startswith("issuer ")), port)
        finally:
            server.kill()
