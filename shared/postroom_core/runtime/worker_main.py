"""The program of a worker process: it reads a job from standard input, and writes the answer to standard output."""

import os
import pickle
import queue
import resource
import signal
import sys
import threading
import time

from postroom.results import Refusal
from postroom_core.runtime.logs import describe_error

IDLE_SECONDS = 300
NICENESS = 10


def _read_jobs(jobs: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the parent ends, even by SIGKILL. This thread then ends the process, also during a job."""
    while size := int.from_bytes(sys.stdin.buffer.read(8)):
        jobs.put(sys.stdin.buffer.read(size))
    os._exit(0)


def _answer(job: bytes) -> bytes:
    try:
        seconds, function, arguments = pickle.loads(job)
        started = time.process_time()
        # SIGPROF has no handler, so the kernel ends the process even inside a regular expression or native code.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            result = function(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        return pickle.dumps((None, result, time.process_time() - started))
    except Refusal as refusal:
        return pickle.dumps((refusal.reasons, None, 0.0))
    except Exception as error:
        return pickle.dumps((" ".join(describe_error(error).values()), None, 0.0))


def main() -> None:
    # A supervisor may signal every process of the service, and the parent needs this one until it has drained.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    # A core file would hold the content.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(NICENESS)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_jobs, args=[jobs], daemon=True).start()
    try:
        while True:
            answers.write(_answer(jobs.get(timeout=IDLE_SECONDS)))
            answers.flush()
    finally:
        # An orderly exit would wait for standard input, which the reading thread has locked.
        os._exit(0)


if __name__ == "__main__":
    main()
