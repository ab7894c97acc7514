"""The types of the parameters that several routes take."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends, Path
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from postroom.commands import MAX_KEY_LENGTH
from postroom_core.email.lookup import parse_id
from postroom_core.runtime.addresses import MAX_MAILBOX_LENGTH
from postroom_core.runtime.times import read_moment


class StrictModel(BaseModel):
    """The base of bodies and queries. It refuses unknown names, because a misspelt filter would match everything."""

    model_config = ConfigDict(extra="forbid", frozen=True)


Given = StrictModel  # moved


def _read_time(typed: object) -> datetime:
    try:
        return read_moment(str(typed))
    except ValueError as error:
        raise ValueError(f"{error}; in a URL, write + as %2B") from None


async def _id(id: Annotated[str, Path()]) -> int:
    return parse_id(id)


Id = Annotated[int, Depends(_id)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_KEY_LENGTH, pattern=r"^[^\x00]*$")]
Address = Annotated[str, Field(min_length=1, max_length=MAX_MAILBOX_LENGTH, pattern=r"^[^\x00]*$")]
Time = Annotated[datetime, BeforeValidator(_read_time), Field(description="ISO 8601; UTC unless it has an offset.")]
