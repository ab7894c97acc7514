import asyncio
import os
import re
import signal

import psutil
import pytest

from postroom_core.runtime.worker import TimeLimitError, Worker, WorkerError, WorkerPool
from tests.support.waiting import until


@pytest.fixture(scope="module")
def worker():
    return Worker()


def test_a_job_is_stopped_even_inside_native_code_and_the_next_one_runs(worker):
    with pytest.raises(TimeLimitError):
        worker.call(0.05, re.fullmatch, "(a+)+", "a" * 100 + "b")
    assert worker.call(1, len, "abc") == 3


def test_a_worker_that_was_killed_between_jobs_is_replaced(worker):
    killed = worker.call(1, os.getpid)
    os.kill(killed, signal.SIGKILL)
    assert worker.call(1, os.getpid) != killed


def test_an_error_names_its_class_and_not_the_content(worker):
    with pytest.raises(WorkerError, match="ValueError") as raised:
        worker.call(1, int, "zq7secret")
    assert "zq7secret" not in str(raised.value)


async def test_a_worker_has_no_secrets_and_ends_with_its_parents_pipe(monkeypatch):
    monkeypatch.setenv("POSTROOM_SECRET_KEYS", "zq7secret")
    worker = Worker()
    assert await worker.run(1, os.getenv, "POSTROOM_SECRET_KEYS") is None
    worker._process.stdin.close()
    await until(lambda: not psutil.pid_exists(worker._process.pid))
    worker._stop()


async def test_owners_take_turns_and_have_one_worker_each():
    order, go_on = [], asyncio.Event()

    async def work(pool, owner):
        async with pool.lease(owner):
            order.append(owner)
            await go_on.wait()

    pool = WorkerPool(2)
    working = asyncio.gather(*(work(pool, owner) for owner in "aaabbbc"))
    await until(lambda: len(order) == 2)
    assert order == ["a", "b"]
    go_on.set()
    await working
    assert order[2] == "c"
