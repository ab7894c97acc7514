"""Takes commands in: each is stored, recognised as a repeat, refused or parked, and only then answered."""

from collections import Counter as Tally
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from prometheus_client import Counter

from postroom.enums import Lane
from postroom.results import Reason, Refusal, Result, ResultStatus
from postroom_core.access.producer_quota import DELAYED, ProducerQuota
from postroom_core.access.producers import Producers, load_producers
from postroom_core.config.changes import Snapshot
from postroom_core.delivery.model import Priority
from postroom_core.delivery.transitions import hold_for_quota
from postroom_core.events.status import StatusEvents
from postroom_core.intake.command import Command
from postroom_core.intake.decoder import DecodedCommand, split_body
from postroom_core.intake.handler import CommandHandler, Draft, StaleDraftError
from postroom_core.intake.idempotency import HEADER_CONFLICT, IdempotencyKeys, Key
from postroom_core.intake.parked import park, parked_labels, report_parked
from postroom_core.intake.refusals import store_refusals
from postroom_core.intake.scheduler import CommandScheduler
from postroom_core.intake.validation import MAX_REASONS
from postroom_core.runtime.logs import describe_error
from postroom_core.runtime.pacer import Pacer, Steps, run_at_once, run_paced
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.render_worker import NeedsWorkerError

R = TypeVar("R")

REDRAFTS = 3

COMMANDS = Counter("postroom_commands", "Commands by result", ["kind", "status"])


@dataclass(frozen=True, slots=True)
class Received:
    commands: list[Command]
    is_array: bool


def receive(body: bytes, producer: str, lane: Lane = Lane.URGENT, message_id: str | None = None) -> Received:
    """A body that cannot be split counts as one flawed command, so that its refusal is stored like any other."""
    return run_at_once(_receive(body, producer, lane, message_id))


async def receive_paced(body: bytes, producer: str, lane: Lane, message_id: str | None) -> Received:
    """`receive`, for a service: it shares the event loop while it reads a large body."""
    return await run_paced(_receive(body, producer, lane, message_id))


def _receive(body: bytes, producer: str, lane: Lane, message_id: str | None) -> Steps[Received]:
    try:
        split = yield from split_body(body)
    except Refusal as refusal:
        return Received(
            [Command(DecodedCommand(fields={}, flaws=tuple(refusal.reasons)), producer, lane, message_id)], False
        )
    commands = [Command(decoded, producer, lane, message_id, at) for at, decoded in enumerate(split.commands)]
    return Received(commands, split.is_array)


def _refused(reasons: Sequence[Reason]) -> Result:
    return Result(status=ResultStatus.REFUSED, reasons=list(reasons[:MAX_REASONS]))


def _over_quota(
    ration: ProducerQuota, drafted: Mapping[Command, tuple[Key, Result]], priorities: Mapping[Command, Priority]
) -> dict[Command, Result]:
    """Only what would be queued counts, and a key counts once. Priorities matter only where the ration delays."""
    over: dict[Command, Result] = {}
    if ration:
        asked: dict[bytes, Reason | None] = {}
        for command, (key, result) in drafted.items():
            if result.status is ResultStatus.QUEUED:
                if key.hash not in asked:
                    asked[key.hash] = ration.take(command.producer, priorities.get(command, Priority.BULK))
                if (reason := asked[key.hash]) is DELAYED:
                    over[command] = result.model_copy(update={"reasons": [*result.reasons, DELAYED]})
                elif reason:
                    over[command] = _refused([reason])
    return over


async def _run_or_raise(scheduler: CommandScheduler[R], commands: Sequence[Command]) -> list[R]:
    answers: dict[Command, R | Exception] = {}
    await scheduler.run(commands, answers)
    results = []
    for command in commands:
        if isinstance(answer := answers[command], Exception):
            raise answer
        results.append(answer)
    return results


class Intake(Generic[Draft]):
    def __init__(self, runtime: Runtime, kind: CommandHandler[Draft], *, delays_over_quota: bool = False) -> None:
        """`delays_over_quota` is for commands whose producer cannot be asked to try again later."""
        self._delays_over_quota = delays_over_quota
        self._database = runtime.database
        self._keyring = runtime.keyring
        self.kind = kind
        self._keys = IdempotencyKeys(runtime.keyring, kind.name)
        self._status_events = StatusEvents()
        self._producers = Snapshot(load_producers)
        self._storing = CommandScheduler(self._store_group, runtime.stopping)
        self._checking = CommandScheduler(self._check_group, runtime.stopping)
        for status in ResultStatus:
            COMMANDS.labels(kind.name, status)

    def slow_messages(self, lane: Lane) -> int:
        """How many of the messages in hand are large or costly."""
        return self._storing.slow_messages[lane]

    async def submit(
        self, commands: Sequence[Command], answers: dict[Command, Result | Exception] | None = None
    ) -> list[Result]:
        """The results, once they are committed. If it raises, call it again with the same objects: none doubles.

        An array may take several transactions. `answers` keeps the results of those that an earlier call committed.
        """
        answers = {} if answers is None else answers
        await self._storing.run(commands, answers)
        results = []
        for command in commands:
            if isinstance(answer := answers[command], Exception):
                answer = answers[command] = await self._park(command, answer)
            results.append(answer)
        for status, count in Tally(result.status for result in results).items():
            COMMANDS.labels(self.kind.name, status).inc(count)
        return results

    async def check(self, commands: Sequence[Command]) -> list[Result]:
        """A dry run: what `submit` would answer, without the ids of new messages."""
        answers = dict(zip(commands, await _run_or_raise(self._checking, commands), strict=True))
        drafted = {command: (key, result) for command, (key, result) in answers.items() if key is not None}
        over: dict[Command, Result] = {}
        if drafted:
            async with self._database.autocommit() as connection:
                ration = ProducerQuota(
                    await self._producers.current(connection), (command.producer for command in drafted)
                )
                await ration.read(connection, lock=False)
            over = _over_quota(ration, drafted, {})
        return [over.get(command, result) for command, (_, result) in answers.items()]

    async def refuse_if_header_reused(self, commands: Sequence[Command]) -> None:
        """Another array under a used Idempotency-Key may be longer, and its further places would not conflict."""
        if len(commands) < 2 or commands[0].decoded.flaws:
            return
        async with self._database.autocommit() as connection:
            earlier = await self._keys.earlier_results(connection, [self._keys.of(commands[0])])
        if any(HEADER_CONFLICT in result.reasons for result in earlier.values()):
            for command in commands:
                command.decoded.add_flaw(HEADER_CONFLICT)

    async def take_in(self, commands: Sequence[Command]) -> list[Result]:
        """As `submit`, but a crash is raised, not parked."""
        return await _run_or_raise(self._storing, commands)

    async def aclose(self) -> None:
        await self.kind.close()

    async def _store_group(self, commands: Sequence[Command]) -> list[Result | NeedsWorkerError | None]:
        for _ in range(REDRAFTS):
            with suppress(StaleDraftError):
                return await self._draft_and_commit(commands)
        return await self._draft_and_commit(commands)

    async def _draft_and_commit(self, commands: Sequence[Command]) -> list[Result | NeedsWorkerError | None]:
        results, drafts, costly, ration = await self._draft(commands)
        if drafts or any(result.status is ResultStatus.REFUSED for result in results.values()):
            await self.kind.stage([draft for _, draft in drafts.values()])
            await self._commit(results, drafts, ration)
        return [results.get(command) or costly.get(command) for command in commands]

    async def _check_group(
        self, commands: Sequence[Command]
    ) -> list[tuple[Key | None, Result] | NeedsWorkerError | None]:
        """The key comes only with what would be stored, and so counts towards a quota."""
        results, drafts, costly, _ = await self._draft(commands)
        checked: dict[Command, tuple[Key | None, Result]] = {command: (None, one) for command, one in results.items()}
        for command, (key, draft) in drafts.items():
            checked[command] = (key, Result(status=draft.result.status, reasons=draft.result.reasons))
        return [checked.get(command) or costly.get(command) for command in commands]

    async def _draft(
        self, commands: Sequence[Command]
    ) -> tuple[dict[Command, Result], dict[Command, tuple[Key, Draft]], dict[Command, NeedsWorkerError], ProducerQuota]:
        """A command that did not fit into the group is in none of the three."""
        results: dict[Command, Result] = {}
        keys: dict[Command, Key] = {}
        drafts: dict[Command, tuple[Key, Draft]] = {}
        costly: dict[Command, NeedsWorkerError] = {}
        pacer = Pacer()
        for command in commands:
            flaws = command.decoded.flaws
            await pacer.pause()
            if flaws:
                results[command] = _refused(flaws)
            else:
                keys[command] = self._keys.of(command)
        if not keys:
            return results, drafts, costly, ProducerQuota(Producers({}), ())
        async with self._database.autocommit() as connection:
            # Before validation: a repeat is a repeat, even if its template or provider has gone since.
            earlier = await self._keys.earlier_results(connection, list(keys.values()))
            results |= {command: earlier[key] for command, key in keys.items() if key in earlier}
            new = [command for command in keys if command not in results]
            drafted = await self.kind.draft(connection, new) if new else []
            producers = await self._producers.current(connection)
        for command, draft in zip(new, drafted, strict=False):
            if isinstance(draft, NeedsWorkerError):
                costly[command] = draft
            elif isinstance(draft, Refusal):
                results[command] = _refused(draft.reasons)
            elif (limits := producers.limits_of(command.producer)) and (
                why := [*self.kind.limit_violations(draft, limits)]
            ):
                results[command] = _refused(why)
            else:
                drafts[command] = (keys[command], draft)
        ration = ProducerQuota(producers, (command.producer for command in drafts), delays=self._delays_over_quota)
        return results, drafts, costly, ration

    async def _commit(
        self, results: dict[Command, Result], drafts: dict[Command, tuple[Key, Draft]], ration: ProducerQuota
    ) -> None:
        async with self._database.transaction() as connection:
            await ration.read(connection, lock=True)
            drafted = {command: (key, draft.result) for command, (key, draft) in drafts.items()}
            priorities = {command: draft.delivery.priority for command, (_, draft) in drafts.items() if ration}
            over = _over_quota(ration, drafted, priorities)
            denied = {command for command, result in over.items() if result.status is ResultStatus.REFUSED}
            allowed = [keyed for command, keyed in drafts.items() if command not in denied]
            won = await self._keys.take(connection, allowed) if allowed else set()
            if won:
                await self.kind.store(connection, [draft for _, draft in drafts.values() if draft.id in won])
            lost = [(key, draft) for key, draft in drafts.values() if draft.id not in won]
            earlier = await self._keys.earlier_results(connection, [key for key, _ in lost]) if lost else {}
            for command, (key, draft) in drafts.items():
                results[command] = (
                    over.get(command, draft.result) if draft.id in won else earlier.get(key) or over[command]
                )
            if ration:
                queued = [command for command in drafts if results[command].status is ResultStatus.QUEUED]
                await ration.charge(connection, (command.producer for command in queued if command not in over))
                if delayed := [drafts[command][1].id for command in queued if command in over]:
                    await hold_for_quota(connection, delayed)
            refused = [(c, result.reasons) for c, result in results.items() if result.status is ResultStatus.REFUSED]
            if refused:
                subscribers = await self._status_events.subscribers(connection)
                await store_refusals(connection, self.kind, refused, subscribers)
        await self.kind.discard([draft for _, draft in lost])

    async def _park(self, command: Command, error: Exception) -> Result:
        labels, cause = parked_labels(command, self.kind.address_keys), describe_error(error)
        async with self._database.transaction() as connection:
            parked_id = await park(connection, self._keyring, self.kind.name, command, labels, cause)
        command.decoded.forget()
        return report_parked(self.kind.name, parked_id, cause)
