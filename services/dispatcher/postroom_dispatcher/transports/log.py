"""A kind of provider that sends nothing."""

from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.email.transport import Transport
from postroom_core.mime.mail import Mail
from postroom_core.runtime.logs import log


class LogTransport(Transport):
    """Accepts every mail and logs that it did. It declares no settings, so it can stand in for any other kind."""

    async def send(self, mail: Mail) -> Outcome:
        log.info(
            "mail_logged",
            provider=self.provider.name,
            message_id=mail.id,
            recipients=len(mail.recipients),
            attachments=len(mail.files),
        )
        return Outcome(Verdict.ACCEPTED)
