"""The interface through which a kind of provider turns its webhook events into reports."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.inbound.bounces import bounce_kind
from postroom_core.inbound.json_fields import JsonFields, UnreadableEventError
from postroom_core.runtime.entry_points import EntryPointGroup, PluginError
from postroom_core.suppressions.suppression import SuppressionReason

MESSAGE_ID_HEADER = "x-postroom-id"


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """One thing that a provider says about one mail, in terms that are the same for every vendor."""

    type: FeedbackType | None
    """None means only that the provider accepted the mail."""
    message_id: str = ""
    """The `Mail.id` that the transport gave to the provider."""
    provider_message_id: str = ""
    """The id that the provider answered the send with. One of the two ids is enough."""
    addresses: tuple[str, ...] = ()
    """The report is about one of these. If there are none, it may be about any of the mail's recipients."""
    addresses_may_be_to_header: bool = False
    """True if the provider may just be repeating the To header, whichever recipient it means."""
    bounce: Bounce | None = None
    """The provider's own label for a bounce. The receiving server's reply, in `detail`, can overrule it."""
    listed_as: SuppressionReason | None = None
    """Set if the provider did not try to deliver, because the address is on its own suppression list."""
    event_id: str = ""
    occurred_at: datetime | None = None
    detail: str = ""
    """The server's reply, the provider's explanation, or the link of a click. It is scrubbed before it is stored."""

    @property
    def is_about_mailbox(self) -> bool:
        """A dead mailbox concerns every tenant, while an opt-out or a complaint concerns one."""
        return self.bounce is Bounce.HARD or self.listed_as is SuppressionReason.HARD_BOUNCE

    @property
    def suppresses(self) -> bool:
        opted_out = self.type in (FeedbackType.COMPLAINED, FeedbackType.UNSUBSCRIBED)
        return opted_out or self.bounce is Bounce.HARD or self.listed_as is not None


class Parser(ABC):
    """Reads posts that have been verified and stored. A post may be read again, so a parser has no side effects."""

    def split(self, body: bytes) -> list[JsonFields]:
        """Returns the events in a post. A vendor that posts neither one JSON event nor an array must override this."""
        return JsonFields.parse(body).items

    @abstractmethod
    def parse(self, event: JsonFields) -> list[Report]:
        """Returns nothing for a kind of event that is not kept. Raises `UnreadableEventError` if it is no event."""


PARSERS = EntryPointGroup[Parser]("postroom.parsers")


def read_event(parser: Parser, event: JsonFields) -> list[Report]:
    """Parses an event and classifies its bounces, so that one rule decides for all vendors which address is dead."""
    return [replace(report, bounce=_classify(report)) for report in parser.parse(event)]


def read_post(kind: str, payload: bytes) -> Iterator[tuple[JsonFields, Report]]:
    """Yields the reports in a stored post, each with its event. It leaves out whatever cannot be read."""
    with suppress(UnreadableEventError, PluginError):
        parser = PARSERS.load(kind)()
        for event in parser.split(payload):
            with suppress(UnreadableEventError):
                yield from ((event, report) for report in read_event(parser, event))


def _classify(report: Report) -> Bounce | None:
    if report.type is not FeedbackType.BOUNCED:
        return None
    label = report.bounce or Bounce.UNDETERMINED
    # No server was asked about a listed address, so there is no reply to classify.
    return label if report.listed_as else bounce_kind(report.detail, label)
