"""Takes in a command that was typed as options. The terminal acts as a producer here, not as an operator."""

import json
from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import Any

from postroom.enums import Lane
from postroom.errors import PostroomError
from postroom.results import Result
from postroom_cli.operator import run_with_runtime
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.intake.handler import CommandHandler
from postroom_core.intake.intake import Intake, receive
from postroom_core.runtime.resources import Runtime


def command_body(fields: Mapping[str, object], name: str, typed_json: str) -> bytes:
    """The field `name` is inserted exactly as it was typed, so that 19.90 keeps its last digit."""
    try:
        json.loads(typed_json)
    except (ValueError, RecursionError):
        raise PostroomError(f"""--{name} must be JSON, such as '{{"name": "Pat"}}'""") from None
    return f'{{"{name}": {typed_json}, {json.dumps(fields)[1:]}'.encode(errors="surrogateescape")


def submit(
    handler: Callable[[Runtime], CommandHandler[Any]], body: bytes, *, dry_run: bool, lane: Lane = Lane.URGENT
) -> Result:
    async def take_in(runtime: Runtime) -> Result:
        async with aclosing(Intake(runtime, handler(runtime))) as intake:
            commands = receive(body, DEFAULT_PRODUCER, lane).commands
            return (await (intake.check if dry_run else intake.take_in)(commands))[0]

    return run_with_runtime(take_in)
