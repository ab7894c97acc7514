import pytest

from postroom.headers import header_problems
from postroom_core.mime.scrubber import scrub


def codes(headers):
    return [reason.code for reason in header_problems(headers)]


def test_ordinary_headers_pass():
    assert not codes({"X-Team": "Büro", "In-Reply-To": "<a@example.com>", "Content-Language": "de", "X-T": "a\tb"})


def test_reserved_headers_are_refused_in_any_letter_case():
    ours = ["Bcc", "From", "Message-ID", "Content-Type", "List-Unsubscribe", "X-Postroom-Id", "Resent-To"]
    for name in [*ours, "X-Mailgun-Track", "X-SMTPAPI", "X-SES-CONFIGURATION-SET", "X-PM-Metadata-postroom_id"]:
        assert codes({name: "x"}) == codes({name.lower(): "x"}) == codes({name.upper(): "x"}) == ["reserved_header"]


@pytest.mark.parametrize(
    "headers",
    [
        *({name: "x"} for name in ("", "X A", "X:A", "X-A\n", "X-É", "X" * 77)),
        *({"X-A": value} for value in ("a\nb", "a\rb", "a\u2028b", "a\0", "\ud83d", " ", "x" * 901, "x " * 4097)),
        {"X-A": "1", "x-a": "2"},
        {"References": "<é@example.com>"},
    ],
)
def test_a_header_that_cannot_travel_is_refused(headers):
    assert codes(headers) == ["invalid_header"]


def test_number_and_size_are_limited_and_all_problems_come_at_once():
    assert codes({f"X-{number}": "x" for number in range(51)}) == ["too_many_headers"]
    assert codes({f"X-{number}": "x " * 4000 for number in range(3)}) == ["headers_too_large"]
    assert [reason.field for reason in header_problems({"To": "x", "X-A": ""})] == ["headers.To", "headers.X-A"]


@pytest.mark.parametrize(
    "form", ["<{}>: unknown", "'{}'", "rfc822;{}", "to={},", "({})", '{{"email":"{}"}}', "a\r\n{}", "{0}, {0}"]
)
def test_an_address_is_masked_wherever_it_stands(form):
    for address in ("patricia@example.com", "o'patricia+x@example.com", '"patricia lee"@example.com', "patricia%40a.b"):
        assert "atricia" not in scrub(form.format(address))
    assert "***@example.com" in scrub(form.format("patricia@example.com"))


def test_the_cut_never_leaves_half_of_a_secret_or_an_address():
    for offset in range(470, 505):
        text = scrub(f"{'x' * offset} s3cret-key patricia@example.com\nmore", ["s3cret", "s3cret-key", ""])
        assert len(text) <= 500 and "\n" not in text
        assert not any(piece in text for piece in ("s3", "key", "pa"))


def test_a_quote_of_the_subject_is_removed_but_a_reply_keeps_its_own_words():
    for subject, reply, kept in [
        (
            "Rechnung für Jörg",
            "bad Subject: =?utf-8?q?Rechnung?= =?utf-8?q?_f=C3=BCr?= here",
            "bad Subject: [subject] here",
        ),
        ("Invite from pat@example.com today", "no: invite  from pat@example.com today!", "no: [subject]!"),
        ("検査の結果", "件名検査の結果は不可", "件名[subject]は不可"),
        ("Mail", "mailbox full", "mailbox full"),
        ("No", "no such user", "no such user"),
    ]:
        assert scrub(reply, subject=subject) == kept
