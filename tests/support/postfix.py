"""A real Postfix on loopback. It discards what it accepts, or hands it to a loopback port."""

import asyncio
import os
import re
import shutil
import signal
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from postroom_cli.stack.ports import free_port, is_listening
from tests.support.programs import find_program
from tests.support.waiting import until

_MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
daemon_directory = {libraries}/sbin
shlib_directory = {libraries}
meta_directory = {folder}
import_environment = MAIL_CONFIG LD_LIBRARY_PATH
maillog_file_prefixes = {folder}
maillog_file = {folder}/data/log
mail_owner = nobody
setgid_group = mail
default_privs = daemon
myhostname = relay.test
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks =
mydestination =
alias_maps =
smtpd_peername_lookup = no
smtpd_error_sleep_time = 0
smtp_dns_support_level = disabled
default_transport = discard
relay_transport = discard
local_transport = discard
virtual_mailbox_base = {folder}/data
address_verify_map =
smtpd_relay_restrictions = reject_unauth_destination
smtpd_reject_unlisted_sender = yes
"""
_MASTER = """
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
discard unix - - n - - discard
lmtp unix - - n - - lmtp
virtual unix - n n - - virtual
retry unix - - n - - error
verify unix - - n - 1 verify
scache unix - - n - 1 scache
flush unix n - n 1000? 0 flush
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""
_QUEUES = "active bounce corrupt defer deferred flush hold incoming pid private public saved trace"


@asynccontextmanager
async def postfix(*, unknown=(), lmtp=None, main_cf=""):
    """Gives its port. It relays to example.org only, and knows no sender at example.com but hello@.

    It accepts mail for the addresses at example.org that are `unknown`, and then bounces it with 5.1.1. `lmtp` maps
    each domain whose mail it delivers by LMTP to a loopback port. The lines of `main_cf` are added to its settings.
    """
    libraries = Path(find_program("postfix")).parents[1] / "lib/postfix"
    if os.geteuid():
        pytest.skip("Postfix starts only as root")
    with tempfile.TemporaryDirectory(prefix="postfix-") as name:
        folder, port = Path(name), free_port()
        _lay_out(folder, libraries, port, _settings(unknown, lmtp or {}, main_cf))
        environ = {"LD_LIBRARY_PATH": str(libraries), "MAIL_CONFIG": name}
        master = await asyncio.create_subprocess_exec(
            libraries / "sbin/master", "-d", env=environ, start_new_session=True
        )
        try:
            await until(lambda: master.returncode is not None or is_listening(port))
            assert master.returncode is None
            yield port
        finally:
            if master.returncode is None:
                os.killpg(master.pid, signal.SIGKILL)
            await master.wait()


def _settings(unknown, lmtp, main_cf):
    added = [line.partition(" = ")[::2] for line in re.sub(r"\n\s+", " ", main_cf).splitlines() if line.strip()]
    # The virtual agent has no mailboxes, so it fails every address that it is given.
    added += [("transport_maps", f"inline:{{ {address}=virtual }}") for address in unknown]
    for domain, port in lmtp.items():
        added += [("relay_domains", domain), ("transport_maps", f"inline:{{ {domain}=lmtp:inet:127.0.0.1:{port} }}")]
    domains = [domain for name, value in added if name == "relay_domains" for domain in value.split()]
    known = ", ".join(f"{one}=ok" for one in ("hello@example.com", *(f"@{one}" for one in ("example.org", *domains))))
    settings = {"relay_domains": ["example.com example.org"], "relay_recipient_maps": [f"inline:{{ {known} }}"]}
    for name, value in added:
        settings.setdefault(name, []).append(value)
    return "".join(f"{name} = {' '.join(values)}\n" for name, values in settings.items())


def _lay_out(folder, libraries, port, settings):
    folder.chmod(0o755)
    for path in (folder / "data", *(folder / "queue" / queue for queue in _QUEUES.split())):
        path.mkdir(parents=True)
        shutil.chown(path, "nobody")
    (folder / "main.cf").write_text(_MAIN.format(folder=folder, libraries=libraries) + settings)
    (folder / "master.cf").write_text(_MASTER.format(port=port))
