"""Runs one program and ends it when standard input closes, which happens even if the owner is killed with -9.

Run as a script, with the standard library alone. Its argument is JSON, written by `process.Process`.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading


def main() -> int:
    order = json.loads(sys.argv[1])
    lock = order["lock"]
    account = order["account"]
    child = subprocess.Popen(
        order["command"],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        pass_fds=[lock],
        user=account and account[0],
        group=account and account[1],
        extra_groups=account and [],
    )
    os.write(lock, str(child.pid).encode())

    def kill_group() -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    def stop(*_: object) -> None:
        child.send_signal(order["stop_signal"])
        signal.alarm(order["stop_seconds"])

    def stop_when_orphaned() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGALRM, lambda *_: kill_group())
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    code = child.wait()
    kill_group()
    return code


if __name__ == "__main__":
    sys.exit(main())
