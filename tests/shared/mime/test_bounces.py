"""Whether a reply says that an address is dead."""

import random

import pytest

from postroom_core.mime import bounces
from postroom_core.mime.bounces import (
    MAX_TEXT_LENGTH,
    BounceDiagnosis,
    classify_bounce,
    has_status_code,
    summarize_bounce,
)

CASES = {
    BounceDiagnosis.NO_MAILBOX: [
        *((status, "") for status in ("5.1.1", "5.1.3", "5.1.6", "5.1.10")),
        ("550 5.1.1", "<full@spam.example>: Recipient address rejected: User unknown in relay recipient table"),
        ("5.1.1", "host mx.blocklist.example[192.0.2.4] said no, see https://example.com/spam-policy"),
        ("", "554 no such account here"),
        ("5.0.0", "We have no mailbox of that name"),
        ("", "550-The mailbox kim@example.com does\n550-not exist"),
        ("5.5.0", "INVALID RECIPIENT"),
        ("552", "aborted, mailbox not found"),
        ("554", "This user doesn\u2019t have an example.com account (after end of data)"),
        ("5.2.1", "That mailbox has been disabled"),
        ("5.2.1", "user unknown"),
        ("550", "#5.1.0 Address rejected"),
        ("550", "This recipient is not recognised"),
        ("5.0.0", "Kim is not listed in the Domino Directory"),
        ("550", "Empfänger unbekannt"),
        ("550", "用户不存在"),
        ("5.4.1", "Recipient address rejected: Access denied."),
        ("5.1.1", "user unknown (in reply to end of DATA command)"),
    ],
    BounceDiagnosis.NO_DOMAIN: [
        ("5.1.2", ""),
        ("5.4.4", "smtp; 550 5.4.4 Invalid domain"),
        ("5.4.4", "Name service error for name=typo.example type=A: Host not found"),
        ("556 5.1.10", "the domain publishes a null MX"),
        ("", "an MX or SRV record indicated no SMTP service"),
        ("5.4.310", "DNS domain typo.example does not exist"),
    ],
    BounceDiagnosis.OTHER_CAUSE: [
        *((status, "no such user") for status in ("5.1.7", "5.1.8", "5.2.0", "5.2.2", "5.2.3", "5.3.0", "5.4.7")),
        *((status, "no such user") for status in ("5.6.0", "5.7.1", "4.1.1", "450")),
        ("550 5.2.1", "This person is receiving mail at a rate that prevents more from being delivered"),
        ("5.2.1", ""),
        ("5.2.1", "mailbox temporarily disabled"),
        ("5.2.1", "disabled for being over quota"),
        ("552 5.1.1", "<kim@example.com>: mailbox full"),
        ("552 5.1.1", ""),
        ("5.1.1", "192.0.2.4 is blocked"),
        ("5.1.1", "you are sending too fast"),
        ("5.1.1", "550 5.7.1 not from you"),
        ("", "5.1.0 <bounce@mg.example.com> sender rejected"),
        ("5.1.1", "Sender address rejected: User unknown"),
        ("550", "Domain of sender does not exist"),
        ("550", "Invalid address in Reply-To header"),
        ("550", "Verification failed for <bounce@example.com> Unrouteable address"),
        ("550", "Callout verification failed: 550 no such user"),
        ("550", "Envelope sender: user unknown"),
        ("550", "Sending domain does not exist"),
        ("550", "Sender has no MX record"),
        ("550", "unknown host 192.0.2.4, reverse lookup failed"),
        ("5.1.1", "<bounce@example.com> is not a valid sender"),
        ("5.1.1", "Originator address unknown"),
        ("5.1.1", "the group may not exist, or you may not have permission to post to it"),
        ("5.1.1", "192.0.2.4 is listed at dnslist.example"),
        ("5.1.1", "refused by the recipient's junk settings"),
        ("5.1.1", "TLS required for this recipient"),
        ("5.1.1", "Mailbox size exceeded"),
        ("5.1.1", "Daily receiving limit reached"),
        ("5.1.3", "Invalid address: it needs SMTPUTF8"),
        ("550", "invalid user name or password"),
        ("5.4.4", "Host not found, try again"),
        ("5.4.1", "no answer from host"),
        ("5.1.1", "Postfach ist voll"),
        ("550", "Absender: Benutzer unbekannt"),
        ("550", "the sender was rejected: no such user"),
        ("5.1.1", "the filter could not run: cannot create a lock file"),
        ("5.1.1", "Recipient address rejected: Access denied"),
    ],
    BounceDiagnosis.UNCLEAR: [
        ("", ""),
        *((status, "refused") for status in ("550", "5.0.0", "5.1.0", "5.4.4", "5.5.0")),
        ("550", "mailbox unavailable"),
        ("550", "account disabled"),
        ("5.0.0", "そのようなファイルやディレクトリはありません"),
        ("550", "Utilisateur inconnu (in reply to end of DATA command)"),
        ("550", "<voll@example.com>: Address rejected"),
        ("554", "No SMTP service here"),
        ("550", "host 5.1.1.9 of version 15.1.1 says no"),
        ("550", "<no-such-user@example.com> refused"),
        ("550", "User unknown (in reply to end of DATA command)"),
        ("", "550 : User unknown"),
    ],
}
REPLIES = [f"{status} {text}" for cases in CASES.values() for status, text in cases]


@pytest.mark.parametrize("expected", CASES)
def test_diagnosis(expected):
    assert [case for case in CASES[expected] if classify_bounce(*case) is not expected] == []


def test_a_summary_is_judged_as_its_reply_is_and_quotes_none_of_it():
    chance = random.Random(1)
    mixed = [" ".join(chance.sample(REPLIES, 2)) for _ in range(500)]
    many_codes = " ".join(f"5.5.{number}" for number in range(300))
    for reply in [*REPLIES, *mixed, f"{many_codes} 5.1.1", f"5.1.1 {many_codes} 5.7.1"]:
        summary = summarize_bounce(f"{reply} Biopsy 482913")
        assert classify_bounce("", summary) is classify_bounce("", reply), (reply, summary)
        assert has_status_code(summary) == has_status_code(reply)
        assert "iopsy" not in summary and "482913" not in summary and "example" not in summary
        assert len(summary) < 300


def test_only_the_start_of_a_long_text_is_read(monkeypatch):
    read, words = [], bounces._words
    monkeypatch.setattr(bounces, "_words", lambda reply: read.append(len(reply)) or words(reply))
    for piece in ("a", "user ", "5.", "@", "\x00", "\ud83d", "http://"):
        assert classify_bounce("5.1.1", piece * 1_000_000) is BounceDiagnosis.NO_MAILBOX
        classify_bounce(piece * 1_000_000, "")
    assert max(read) <= MAX_TEXT_LENGTH
