"""Runs one program and ends it when standard input closes, which happens even if the parent is killed with -9.

It runs as a script, with the standard library alone. Its argument is JSON, written by `process.Process`.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading


def main() -> int:
    spec = json.loads(sys.argv[1])
    lock = spec["lock"]
    account = spec["account"]
    child = subprocess.Popen(
        spec["command"],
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
        child.send_signal(spec["stop_signal"])
        signal.alarm(spec["stop_seconds"])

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
