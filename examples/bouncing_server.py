"""A mail server without mailboxes, for the tutorial. It listens on 127.0.0.1 and refuses every recipient."""

import signal
import sys

from aiosmtpd.controller import Controller


class NoMailboxes:
    async def handle_RCPT(self, *_: object) -> str:
        return "550 5.1.1 No such user"


port = int(sys.argv[1])
Controller(NoMailboxes(), hostname="127.0.0.1", port=port, server_hostname="localhost").start()
print(f"Refusing all mail on port {port}. Ctrl-C stops it.", flush=True)
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pause()
