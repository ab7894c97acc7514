"""A real Dovecot on loopback, with IMAP, IMAP in TLS, and LMTP. Every address is a user, and all have one password."""

import base64
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from imapclient import IMAPClient, imap_utf7
from joserfc import jwt
from joserfc.jwk import OctKey

from postroom_cli.stack.ports import free_port, is_listening
from tests.support.programs import find_program
from tests.support.tls import Authority
from tests.support.waiting import until

PASSWORD = 'Grüße "from" Dovecot'

_CONFIGURATION = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap lmtp
default_internal_user = nobody
default_internal_group = nogroup
default_login_user = daemon
mail_location = maildir:~/mail
mail_fsync = never
mail_max_userip_connections = 50
postmaster_address = postmaster@example.com
ssl_cert = <{certificate}
ssl_key = <{key}
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {folder}/oauth.conf
}}
passdb {{
  driver = passwd-file
  mechanisms = plain
  args = username_format=all {folder}/passwords
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={folder}/home/%u allow_all_users=yes
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
"""
_OAUTH = """
introspection_mode = local
local_validation_key_dict = fs:posix:prefix={folder}/keys/
username_attribute = sub
"""


class Dovecot:
    def __init__(self, folder):
        self.folder = folder
        self.port, self.tls_port, self.lmtp_port = free_port(), free_port(), free_port()
        self.authority = Authority(folder)
        self._token_key = secrets.token_bytes(32)

    def lay_out(self):
        folder = self.folder
        folder.chmod(0o755)
        for path in ("home", "keys/default/HS256"):
            (folder / path).mkdir(parents=True)
        shutil.chown(folder / "home", "nobody")
        (folder / "keys/default/HS256/default").write_bytes(base64.b64encode(self._token_key))
        (folder / "oauth.conf").write_text(_OAUTH.format(folder=folder))
        (folder / "passwords").write_text(f"all:{{PLAIN}}{PASSWORD}\n")
        certificate, key = self.authority.issue("dovecot")
        settings = _CONFIGURATION.format(**vars(self), certificate=certificate, key=key)
        (folder / "dovecot.conf").write_text(settings)

    def access_token(self, user):
        now = int(time.time())
        claims = {"sub": user, "iat": now - 60, "nbf": now - 60, "exp": now + 600}
        return jwt.encode({"alg": "HS256"}, claims, OctKey.import_key(self._token_key))


class Mailbox:
    """A new user's mailbox, as that person's own mail program sees it."""

    def __init__(self, server, environ, user=None):
        self.server = server
        self._number = secrets.token_hex(4)
        self.user = user or f"box-{self._number}@in.example.com"
        self._variable = f"EMAIL_IMAP_USER_{self._number.upper()}"
        environ.update({self._variable: self.user, "EMAIL_IMAP_PASSWORD": PASSWORD})

    def entry(self, **settings):
        """An entry of `inbound`. A setting that is None is left out."""
        usual = {
            "name": "box",
            "kind": "imap",
            "host": "127.0.0.1",
            "port": self.server.tls_port,
            "ca_file": self.server.authority.file,
            "username_env": self._variable,
            "secret_env": "EMAIL_IMAP_PASSWORD",
            "poll_seconds": 1,
        }
        return {key: value for key, value in (usual | settings).items() if value is not None}

    @contextmanager
    def client(self):
        with IMAPClient("127.0.0.1", self.server.port, ssl=False, timeout=30) as client:
            client.plain_login(self.user, PASSWORD)
            yield client

    def add(self, *mails, folder="INBOX", arrived=None):
        """Writes the files as a delivery agent would, which is far quicker than APPEND. Returns their paths."""
        with self.client() as client:
            if not client.folder_exists(folder):
                client.create_folder(folder)
            client.select_folder(folder, readonly=True)
            paths = []
            for mail in mails:
                paths.append(path := self.path(folder) / "cur" / f"{time.time_ns()}.test,W={len(mail)}:2,")
                (draft := self.path(folder) / "tmp/draft").write_bytes(mail)
                if arrived:
                    os.utime(draft, (arrived.timestamp(),) * 2)
                draft.rename(path)
            client.noop()
        return paths

    def path(self, folder="INBOX"):
        name = "" if folder == "INBOX" else f".{imap_utf7.encode(folder).decode()}"
        return self.server.folder / "home" / self.user / "mail" / name

    def flags(self, folder="INBOX"):
        """The lasting flags of each mail, oldest first."""
        with self.client() as client:
            client.select_folder(folder, readonly=True)
            return [set(flags) - {rb"\Recent"} for flags in client.get_flags(client.search()).values()]


@pytest.fixture(scope="session")
def _dovecot_process():
    program = find_program("dovecot")
    if os.geteuid():
        pytest.skip("this Dovecot starts only as root")
    with tempfile.TemporaryDirectory(prefix="dovecot-") as name:
        server = Dovecot(Path(name))
        server.lay_out()
        command = [program, "-F", "-c", f"{name}/dovecot.conf"]
        with subprocess.Popen(command, start_new_session=True) as master:
            try:
                yield server, master
            finally:
                if master.poll() is None:
                    os.killpg(master.pid, signal.SIGKILL)


@pytest.fixture
async def dovecot(_dovecot_process):
    server, master = _dovecot_process
    await until(lambda: master.poll() is not None or is_listening(server.port))
    assert master.poll() is None
    logged = (server.folder / "log").stat().st_size if (server.folder / "log").exists() else 0
    yield server
    print((server.folder / "log").read_bytes()[logged:][-3000:].decode(errors="replace"))


@pytest.fixture
def mailbox(dovecot, environ):
    return Mailbox(dovecot, environ)
