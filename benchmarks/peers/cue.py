"""How a contender's process and the benchmark agree on the start, so that no start-up is counted."""

import os
import sys

MAILS = int(os.environ["BENCH_MAILS"])
CONNECTIONS = int(os.environ["BENCH_CONNECTIONS"])
SINK_PORT = int(os.environ["BENCH_SINK_PORT"])


def wait_for_start():
    print("ready", flush=True)
    sys.stdin.readline()
