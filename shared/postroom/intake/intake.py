"""Takes commands in: each is stored, recognised as a repeat, refused or parked, and only then answered."""

from collections import Counter as Tally
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from prometheus_client import Counter

from postroom.access.producers import Producers, load_producers
from postroom.access.rationing import Ration
from postroom.choices import Lane
from postroom.commands import MAX_COMMANDS
from postroom.configuration import Snapshot
from postroom.database import is_outage
from postroom.events.status import StatusEvents
from postroom.grouping import Grouper, isolating
from postroom.intake.command import Command
from postroom.intake.decoding import Decoded, decode_body
from postroom.intake.idempotency import Key, Keys
from postroom.intake.kind import Draft, Kind
from postroom.intake.parking import park
from postroom.intake.refusals import store_refusals
from postroom.intake.validation import MAX_REASONS
from postroom.logs import describe, log
from postroom.results import Reason, Refusal, Result, ResultStatus
from postroom.service.runtime import Runtime

# A group is full at 1,000 commands, or at about 16 MB.
BYTES_PER_WEIGHT = 16_384

COMMANDS = Counter("postroom_commands", "Commands by result", ["kind", "status"])
PARKED = Counter("postroom_commands_parked", "Commands that crashed intake and wait to be replayed")


@dataclass(frozen=True, slots=True)
class Received:
    commands: list[Command]
    is_array: bool


def receive(body: bytes, producer: str, lane: Lane = Lane.URGENT, message_id: str | None = None) -> Received:
    """A body that cannot be split counts as one flawed command, so that its refusal is stored like any other."""
    try:
        split = decode_body(body)
    except Refusal as refusal:
        return Received([Command(Decoded("", {}, tuple(refusal.reasons)), producer, lane, message_id)], False)
    commands = [Command(decoded, producer, lane, message_id, at) for at, decoded in enumerate(split.commands)]
    return Received(commands, split.is_array)


def _refused(reasons: Sequence[Reason]) -> Result:
    return Result(status=ResultStatus.REFUSED, reasons=list(reasons[:MAX_REASONS]))


def _over_quota(ration: Ration, drafts: dict[Command, tuple[Key, Draft]]) -> dict[Command, Result]:
    """Only what would be queued counts, and a key counts once."""
    over: dict[Command, Result] = {}
    if ration:
        asked: dict[bytes, Reason | None] = {}
        for command, (key, draft) in drafts.items():
            if draft.result.status is ResultStatus.QUEUED:
                if key.hash not in asked:
                    asked[key.hash] = ration.take(command.producer)
                if reason := asked[key.hash]:
                    over[command] = _refused([reason])
    return over


class Intake(Generic[Draft]):
    def __init__(self, runtime: Runtime, kind: Kind[Draft]) -> None:
        self._database = runtime.database
        self._keyring = runtime.keyring
        self.kind = kind
        self._keys = Keys(runtime.keyring, kind.name)
        self._status_events = StatusEvents()
        self._producers = Snapshot(load_producers)
        # One each, so that an urgent command never waits for a bulk group.
        self._groupers = {lane: Grouper(self._take_in_messages, limit=MAX_COMMANDS) for lane in Lane}
        for status in ResultStatus:
            COMMANDS.labels(kind.name, status)

    async def submit(self, commands: Sequence[Command]) -> list[Result]:
        """The results, once they are committed. If it raises, call it again with the same objects: none doubles."""
        if not commands:
            return []
        weight = len(commands) + sum(len(command.decoded.text) for command in commands) // BYTES_PER_WEIGHT
        answers = await self._groupers[commands[0].lane].submit(commands, weight)
        results = [
            await self._park(command, answer) if isinstance(answer, Exception) else answer
            for command, answer in zip(commands, answers, strict=True)
        ]
        for status, count in Tally(result.status for result in results).items():
            COMMANDS.labels(self.kind.name, status).inc(count)
        return results

    async def check(self, commands: Sequence[Command]) -> list[Result]:
        """A dry run: what `submit` would answer, without the ids of new messages."""
        results, drafts, ration = await self._draft(commands)
        if ration:
            async with self._database.autocommit() as connection:
                await ration.read(connection, lock=False)
        for command, (_, draft) in drafts.items():
            results[command] = Result(status=draft.result.status, reasons=draft.result.reasons)
        results |= _over_quota(ration, drafts)
        return [results[command] for command in commands]

    async def take_in(self, commands: Sequence[Command]) -> list[Result]:
        """One transaction for all of them. A crash is raised, not parked."""
        results, drafts, ration = await self._draft(commands)
        if drafts or any(result.status is ResultStatus.REFUSED for result in results.values()):
            await self.kind.stage([draft for _, draft in drafts.values()])
            await self._commit(results, drafts, ration)
        return [results[command] for command in commands]

    async def aclose(self) -> None:
        await self.kind.close()

    async def _take_in_messages(self, messages: Sequence[Sequence[Command]]) -> list[list[Result | Exception]]:
        answers = iter(await isolating(self.take_in, [command for message in messages for command in message]))
        return [[next(answers) for _ in message] for message in messages]

    async def _draft(
        self, commands: Sequence[Command]
    ) -> tuple[dict[Command, Result], dict[Command, tuple[Key, Draft]], Ration]:
        results = {command: _refused(command.decoded.flaws) for command in commands if command.decoded.flaws}
        keys = {command: self._keys.of(command) for command in commands if command not in results}
        drafts: dict[Command, tuple[Key, Draft]] = {}
        if not keys:
            return results, drafts, Ration(Producers({}), ())
        async with self._database.autocommit() as connection:
            # Before validation: a repeat is a repeat, even if its template or provider has gone since.
            earlier = await self._keys.earlier_results(connection, list(keys.values()))
            results |= {command: earlier[key] for command, key in keys.items() if key in earlier}
            new = [command for command in keys if command not in results]
            drafted = await self.kind.draft(connection, new) if new else []
            producers = await self._producers.current(connection)
        for command, draft in zip(new, drafted, strict=True):
            if isinstance(draft, Refusal):
                results[command] = _refused(draft.reasons)
            elif (limits := producers.limits_of(command.producer)) and (why := [*self.kind.trespasses(draft, limits)]):
                results[command] = _refused(why)
            else:
                drafts[command] = (keys[command], draft)
        return results, drafts, Ration(producers, (command.producer for command in drafts))

    async def _commit(
        self, results: dict[Command, Result], drafts: dict[Command, tuple[Key, Draft]], ration: Ration
    ) -> None:
        async with self._database.transaction() as connection:
            await ration.read(connection, lock=True)
            over = _over_quota(ration, drafts)
            allowed = [keyed for command, keyed in drafts.items() if command not in over]
            won = await self._keys.take(connection, allowed) if allowed else set()
            if won:
                await self.kind.store(connection, [draft for _, draft in drafts.values() if draft.id in won])
            lost = [(key, draft) for key, draft in drafts.values() if draft.id not in won]
            earlier = await self._keys.earlier_results(connection, [key for key, _ in lost]) if lost else {}
            for command, (key, draft) in drafts.items():
                results[command] = draft.result if draft.id in won else earlier.get(key) or over[command]
            if ration:
                queued = (command.producer for command in drafts if results[command].status is ResultStatus.QUEUED)
                await ration.charge(connection, queued)
            refused = [(c, result.reasons) for c, result in results.items() if result.status is ResultStatus.REFUSED]
            if refused:
                subscribers = await self._status_events.subscribers(connection)
                await store_refusals(connection, self.kind, refused, subscribers)
        await self.kind.discard([draft for _, draft in lost])

    async def _park(self, command: Command, error: Exception) -> Result:
        if is_outage(error):
            raise error
        async with self._database.transaction() as connection:
            parked_id = await park(connection, self._keyring, self.kind, command, error)
        PARKED.inc()
        log.error("command_parked", kind=self.kind.name, parked_id=parked_id, **describe(error))
        message = f"Postroom failed on this command and keeps it as parked command {parked_id}, for an operator"
        return _refused([Reason(code="parked", field=None, message=message)])
