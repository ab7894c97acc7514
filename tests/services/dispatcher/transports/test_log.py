from unittest.mock import Mock

from postroom_core.delivery.outcome import Verdict
from postroom_core.email.provider import Provider
from postroom_core.runtime.credentials import Credentials
from postroom_dispatcher.transports import log
from tests.support.mails import make_mail


async def test_the_log_transport_accepts_and_logs_nothing_personal(monkeypatch):
    monkeypatch.setattr(log, "log", logger := Mock())
    transport = log.LogTransport(Provider(name="void", kind="log", from_address="a@example.com"), Credentials({}, []))

    assert (await transport.send(make_mail())).verdict is Verdict.ACCEPTED
    logger.info.assert_called_once_with("mail_logged", provider="void", message_id="42", recipients=1, attachments=0)
