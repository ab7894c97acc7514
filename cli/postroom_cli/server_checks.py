"""Checks PostgreSQL and RabbitMQ regularly, for a process's readiness and metrics."""

import asyncio
import secrets
from contextlib import aclosing

from aio_pika.abc import AbstractChannel
from prometheus_client import REGISTRY, Gauge
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.wire.connection import connect_to_broker
from postroom.wire.publisher import BlockedError, BrokerError, ForbiddenError, Publisher
from postroom_cli.operator import NOT_MIGRATED, READ_ONLY, wrong_setting
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import wait_for_event
from postroom_core.runtime.postgres.tls import CHANNEL_BINDING_NOTICE
from postroom_core.runtime.resources import KEY_RING_CHECK, Runtime
from postroom_core.runtime.settings import BrokerSettings, SettingError
from postroom_core.storage.key_check import WRONG_KEYS, sample_newest
from postroom_schema.upgrade import pending

CHECK_SECONDS = 2
RECHECK_SECONDS = 0.5
# This is long, because RabbitMQ logs each refused probe.
REFUSED_PROBE_SECONDS = 3600

# Only `DatabaseWatch` registers this gauge, so that a role without a database does not report it as down.
DATABASE_UP = Gauge("postroom_database_up", "Whether this process reaches PostgreSQL", registry=None)
CHECK_FAILING = Gauge("postroom_check_failing", "1 while a server answers but is unusable", ["check"])


class ReadinessCheck:
    """Shows a fault in /readyz, in a gauge, and in the log when it begins and ends."""

    def __init__(self, runtime: Runtime, name: str, problem: str, *, stops_claims: bool) -> None:
        self._runtime = runtime
        self._name = name
        self._gauge = CHECK_FAILING.labels(name)
        self._problem = problem
        self._stops_claims = stops_claims
        self._failing = False
        runtime.readiness[name] = lambda: not self._failing

    def update(self, *, failing: bool) -> None:
        if failing and not self._failing:
            log.error("check_failed", check=self._name, reason=self._problem)
        elif self._failing and not failing:
            log.info("check_recovered", check=self._name)
        self._failing = failing
        self._gauge.set(failing)
        if failing and self._stops_claims:
            self._runtime.blocking_checks.add(self._name)
        else:
            self._runtime.blocking_checks.discard(self._name)


async def refuses_writes(connection: AsyncConnection) -> bool:
    return bool(await connection.scalar(text("SHOW transaction_read_only")) == "on")


class DatabaseWatch:
    """While PostgreSQL is down, the checks that need it keep their last result."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._database, self._keyring = runtime.database, runtime.keyring
        self._reachable = self._ever_reached = False
        self.first_check_done = asyncio.Event()
        """It is set when the first check has ended, whatever the result."""
        runtime.readiness["database"] = lambda: self._reachable
        self._writable = ReadinessCheck(runtime, "database_writable", READ_ONLY, stops_claims=True)
        self._keys = ReadinessCheck(runtime, KEY_RING_CHECK, WRONG_KEYS, stops_claims=True)
        # The key ring is not trusted until it has been compared with the stored data.
        runtime.blocking_checks.add(KEY_RING_CHECK)

    async def run(self) -> None:
        REGISTRY.register(DATABASE_UP)
        if self._database.url.tls.replaces_channel_binding:
            log.info("database_option_replaced", setting="POSTROOM_DATABASE_URL", reason=CHANNEL_BINDING_NOTICE)
        while not self._runtime.stopping.is_set():
            await self.run_once()
            self.first_check_done.set()
            await wait_for_event(self._runtime.stopping, CHECK_SECONDS if self._reachable else RECHECK_SECONDS)

    async def run_once(self) -> None:
        """An outage is only recorded. If the server rejects our settings from the start, the process ends."""
        try:
            async with self._database.autocommit() as connection:
                missing = [] if self._ever_reached else await connection.run_sync(pending)
                if missing:
                    raise SettingError(NOT_MIGRATED)
                self._writable.update(failing=await refuses_writes(connection))
                sample = await sample_newest(connection, self._keyring)
            self._keys.update(failing=sample.ring_is_wrong)
            self._reachable = self._ever_reached = True
        except SettingError:
            raise
        except Exception as error:
            if not self._ever_reached and (problem := wrong_setting(error)):
                raise SettingError(problem) from None
            self._reachable = False
            log.warning("database_unavailable", setting="POSTROOM_DATABASE_URL", **describe_error(error))
        DATABASE_UP.set(self._reachable)


class AlarmProbe:
    """Finds out whether RabbitMQ has an alarm. RabbitMQ tells only connections that publish, so the probe publishes."""

    def __init__(self, url: str) -> None:
        self._publisher = Publisher(url, self._declare_queue)
        self._queue = f"postroom.probe.{secrets.token_hex(8)}"

    async def _declare_queue(self, channel: AbstractChannel) -> None:
        # Without a queue each probe would count as an unroutable message, on which operators alert.
        await channel.declare_queue(self._queue, exclusive=True, arguments={"x-message-ttl": 0})

    async def publish(self) -> None:
        """Raises BlockedError during an alarm, and another BrokerError when it cannot tell."""
        await self._publisher.publish("", self._queue, b"{}")

    async def aclose(self) -> None:
        await self._publisher.close()


async def watch_broker(runtime: Runtime) -> None:
    """Watches for alarms, which stop no claims since mail can go without the broker. Consumers report an outage."""
    url = runtime.settings(BrokerSettings).broker_url
    unblocked = ReadinessCheck(runtime, "broker_unblocked", str(BlockedError()), stops_claims=False)
    await _check_login(url)
    async with aclosing(AlarmProbe(url)) as probe:
        while not runtime.stopping.is_set():
            blocked, pause = False, CHECK_SECONDS
            try:
                await probe.publish()
            except BlockedError:
                blocked = True
            except ForbiddenError as error:
                # A forwarder may run as a producer's user, who can declare no queue.
                log.info("broker_alarms_unwatched", **describe_error(error))
                pause = REFUSED_PROBE_SECONDS
            except BrokerError:
                pass
            unblocked.update(failing=blocked)
            await wait_for_event(runtime.stopping, RECHECK_SECONDS if blocked else pause)


async def _check_login(url: str) -> None:
    (answer,) = await asyncio.gather(connect_to_broker(url), return_exceptions=True)
    if not isinstance(answer, BaseException):
        await asyncio.gather(answer.close(), return_exceptions=True)
    elif problem := wrong_setting(answer):
        raise SettingError(problem)
