"""A real Postfix on loopback. It discards what it accepts, and can deliver nowhere."""

import asyncio
import os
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
relay_domains = example.com example.org
smtpd_relay_restrictions = reject_unauth_destination
smtpd_reject_unlisted_sender = yes
relay_recipient_maps = inline:{{ hello@example.com=ok, @example.org=ok }}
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
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""
_QUEUES = "active bounce corrupt defer deferred flush hold incoming pid private public saved trace"


@asynccontextmanager
async def postfix():
    """Gives its port. It relays to example.org only, and knows no sender at example.com but hello@."""
    libraries = Path(find_program("postfix")).parents[1] / "lib/postfix"
    if os.geteuid():
        pytest.skip("Postfix starts only as root")
    with tempfile.TemporaryDirectory(prefix="postfix-") as name:
        folder, port = Path(name), free_port()
        _lay_out(folder, libraries, port)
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


def _lay_out(folder, libraries, port):
    folder.chmod(0o755)
    for path in (folder / "data", *(folder / "queue" / queue for queue in _QUEUES.split())):
        path.mkdir(parents=True)
        shutil.chown(path, "nobody")
    (folder / "main.cf").write_text(_MAIN.format(folder=folder, libraries=libraries))
    (folder / "master.cf").write_text(_MASTER.format(port=port))
