"""The `imap` role. It gives each mailbox that is due a task of its own, so that none waits for another."""

import asyncio
from contextlib import suppress

from prometheus_client import Counter, Gauge

from postroom_core.email.provider_settings import OAuth
from postroom_core.inbound.mailbox_states import MailboxCondition, MailboxState, read_mailbox_states
from postroom_core.inbound.sources.imap import ImapSource
from postroom_core.outbound.oauth import IMAP_SCOPE, AccessTokens
from postroom_core.runtime.credentials import CredentialError
from postroom_core.runtime.logs import describe_error, first_failure, log
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime
from postroom_inbound.imap.connection import MailboxError
from postroom_inbound.imap.leases import LEASE_SECONDS, Lease, LeaseLostError, claim_due
from postroom_inbound.imap.poll import poll_mailbox

CHECK_SECONDS = 1.0
RENEW_SECONDS = 3.0
RELEASE_SECONDS = 2.0

POLLS = Counter("postroom_imap_polls", "Polls of a mailbox, by `ok` or the error's code", ["source", "result"])
MAILBOX_UP = Gauge("postroom_imap_mailbox_up", "0 if the mailbox's last poll failed or the next is overdue", ["source"])


async def serve(runtime: Runtime) -> None:
    poller = Poller(runtime)
    # A mailbox that is down is no reason to take this process out of service.
    runtime.readiness["imap"] = lambda: True
    checking = asyncio.create_task(repeat("imap", poller.start_due_polls, CHECK_SECONDS, runtime.stopping))
    try:
        await runtime.stopping.wait()
    finally:
        checking.cancel()
        await asyncio.wait([checking])
        await poller.close()


class Poller:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # These two are read now, so that a wrong setting stops the process at its start.
        self._credentials, _ = runtime.credentials, runtime.keyring
        self._polls: dict[asyncio.Task[None], Lease] = {}
        self._tokens: dict[OAuth, AccessTokens] = {}
        self._reported: set[str] = set()
        self._is_first_claim = True

    async def start_due_polls(self) -> None:
        async with self._runtime.database.autocommit() as connection:
            states = await read_mailbox_states(connection)
        self._report(states)
        if not states or self._runtime.blocking_checks:
            return
        # A restart may have brought the right password, so a failed mailbox does not wait out its pause.
        for lease in await claim_due(self._runtime.database, retry_failed=self._is_first_claim):
            task = asyncio.create_task(self._poll_while_leased(lease))
            self._polls[task] = lease
            task.add_done_callback(self._polls.pop)
        self._is_first_claim = False

    async def close(self) -> None:
        """Interrupts the polls, which loses nothing, and hands their mailboxes to the other replicas."""
        polls = dict(self._polls)
        for task in polls:
            task.cancel()
        # If this fails, the leases expire.
        with suppress(Exception):
            async with asyncio.timeout(RELEASE_SECONDS):
                await asyncio.gather(*polls, return_exceptions=True)
                for lease in polls.values():
                    await lease.release()
        for tokens in self._tokens.values():
            await tokens.close()

    def _report(self, states: dict[str, MailboxState]) -> None:
        for name in self._reported - states.keys():
            MAILBOX_UP.remove(name)
        for name, state in states.items():
            MAILBOX_UP.labels(name).set(state.condition in (MailboxCondition.OK, MailboxCondition.STARTING))
        self._reported = set(states)

    async def _poll_while_leased(self, lease: Lease) -> None:
        try:
            source = ImapSource.model_validate(lease.settings | {"name": lease.source})
            try:
                read_to_end = await self._poll(lease, source)
            except MailboxError as error:
                log.warning("imap_poll_failed", source=source.name, code=error.code, reason=str(error))
                POLLS.labels(source.name, error.code).inc()
                await lease.fail(error, source.poll_seconds)
            else:
                POLLS.labels(source.name, "ok").inc()
                await lease.succeed(source.poll_seconds if read_to_end else 0, read_to_end=read_to_end)
        except LeaseLostError:
            log.info("imap_lease_lost", source=lease.source)
        except Exception as error:
            log.warning("imap_poll_failed", source=lease.source, code="internal", **describe_error(error))
            POLLS.labels(lease.source, "internal").inc()
            # If the database is down, the lease expires instead.
            with suppress(Exception):
                detail = f"{type(error).__name__} in Postroom or its database; see `imap_poll_failed` in the log"
                await lease.fail(MailboxError("internal", detail), LEASE_SECONDS)

    async def _poll(self, lease: Lease, source: ImapSource) -> bool:
        try:
            async with asyncio.TaskGroup() as tasks:
                renewing = tasks.create_task(_keep_renewing(lease))
                read_to_end = await poll_mailbox(self._runtime, lease, source, self._tokens_of(source))
                renewing.cancel()
        except ExceptionGroup as failures:
            cause = first_failure(failures)
            raise (MailboxError("credential", str(cause)) if isinstance(cause, CredentialError) else cause) from None
        return read_to_end

    def _tokens_of(self, source: ImapSource) -> AccessTokens | None:
        if source.oauth and source.oauth not in self._tokens:
            self._tokens[source.oauth] = AccessTokens(source.oauth, self._credentials, IMAP_SCOPE)
        return self._tokens[source.oauth] if source.oauth else None


async def _keep_renewing(lease: Lease) -> None:
    """Keeps the lease while the server is slow, and ends the poll by raising once the lease is lost."""
    while True:
        await asyncio.sleep(RENEW_SECONDS)
        await lease.renew()
