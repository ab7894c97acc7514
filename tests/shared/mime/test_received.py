import base64
from datetime import UTC, datetime

import pytest

from postroom.addresses import Mailbox
from postroom.results import Refusal
from postroom_core.mime.bodies import MAX_TEXT_BYTES
from postroom_core.mime.heading import HEADING_JSON, read_heading
from postroom_core.mime.raw import RawMime
from postroom_core.mime.received import read_body, read_file
from tests.support.received import letter


def part(content_type, body, *headers):
    head = "".join(f"{line}\r\n" for line in (f"Content-Type: {content_type}", *headers))
    return head.encode() + b"\r\n" + (body if isinstance(body, bytes) else body.encode())


def multipart(subtype, *parts, end=True):
    line = f"--{subtype}".encode()
    body = b"".join(b"%b\r\n%b\r\n" % (line, one) for one in parts) + (line + b"--\r\n") * end
    return part(f"multipart/{subtype}; boundary={subtype}", body)


def files(raw):
    """Also checks that the list of files agrees with the files."""
    listed = read_body(raw).files
    found = [read_file(raw, one.position) for one in listed]
    assert [(one.filename, one.content_type, one.content_id, one.size) for one in listed] == [
        (one.filename, one.content_type, one.content_id, len(one.content)) for one in found
    ]
    assert read_file(raw, len(listed)) is read_file(raw, -1) is None
    return found


HELLO = part("text/plain", "Hello")
BASE64 = "Content-Transfer-Encoding: base64"


@pytest.mark.parametrize(
    ("label", "codec", "text", "problem"),
    [
        ("utf-8", "utf-8", "Grüße", None),
        ("iso-8859-1", "cp1252", "Grüße €", None),
        ("us-ascii", "utf-8", "Grüße", None),
        (None, "utf-8", "Grüße", None),
        ("unknown-8bit", "utf-8", "Grüße", "declares a charset that is not known"),
        ("koi8-r", "koi8-r", "Привет", None),
        ("gb2312", "gb18030", "你好 😀", None),
        ("iso-2022-jp", "iso2022_jp_ext", "こんにちは ｱ", None),
        ("iso-2022-kr", "iso-2022-kr", "안녕", None),
        ("unicode-1-1-utf-7", "utf-7", "Grüße", None),
    ],
)
def test_text_is_read_in_its_declared_charset_or_as_utf8(label, codec, text, problem):
    body = read_body(part(f"text/plain; charset={label}" if label else "text/plain", text.encode(codec)))
    assert body.text == text
    assert [problem in one for one in body.problems] == ([True] if problem else [])


def test_bytes_that_are_no_text_are_replaced_and_reported():
    body = read_body(part("text/plain; charset=utf-8", b"a\xffb\0c\x1b[2J\rd"))
    assert body.text == "a\ufffdb\ufffdc\ufffd[2J\nd"
    assert body.problems == (
        "The mail is not valid in its charset.",
        "The text has control characters, which are replaced.",
    )
    assert read_body(part("text/plain; charset=utf-7", "+2AA-")).text == "\ufffd"


def test_text_is_made_from_html_if_the_text_part_is_missing_or_blank():
    html = '<meta charset="koi8-r"><title>No</title><p>Привет, <a href="https://example.com/">Pat</a></p>'
    html = part("text/html", html.encode("koi8-r"))
    for raw in (html, multipart("alternative", part("text/plain", " \r\n"), html)):
        assert (read_body(raw).text, read_body(raw).problems) == ("Привет, Pat (https://example.com/)", ())
        assert read_body(multipart("mixed", HELLO, raw)).text == "Hello\n\nПривет, Pat (https://example.com/)"
    assert read_body(part("text/html", '<div style="white-space:pre-wrap">a\nb</div>c\nd')).text == "a\nb\nc d"


def test_broken_base64_loses_only_what_is_broken():
    for encoded, damaged in (("SGVs\r\n!bG8*gUGF0", True), ("SGVsbG8gUGF0Q", True), ("SGVsbG8=IFBhdA", False)):
        body = read_body(part("text/plain", encoded, BASE64))
        assert body.text == "Hello Pat"
        assert body.problems == ("The mail is not valid base64, and may be damaged.",) * damaged


def test_a_broken_structure_is_shown_and_reported():
    body = read_body(multipart("mixed", HELLO, part("text/plain", "Bye"), end=False))
    assert body.text.split() == ["Hello", "Bye"]
    assert body.problems == ("The mail has no final boundary, so its end may be missing.",)
    body = read_body(part("multipart/mixed; boundary=other", "Hello"))
    assert (body.text, body.problems) == ("Hello", ("The mail is multipart, but no part begins with its boundary.",))


@pytest.mark.parametrize(
    ("subtype", "content_type", "name", "problem"),
    [
        ("signed", "application/pgp-signature", "attachment-1", "The mail is signed"),
        ("encrypted", "application/pgp-encrypted", "attachment-1", "The mail is encrypted"),
        ("mixed", "application/ms-tnef; name=winmail.dat", "winmail.dat", "Part 2 is in Outlook's own format"),
        ("mixed", "application/pkcs7-mime; name=smime.p7m", "smime.p7m", "Part 2 is encrypted or signed"),
        ("mixed", "message/rfc822", "attachment-1.eml", None),
        ("alternative", "text/calendar; method=reply", "attachment-1.ics", None),
        ("alternative", "text/enriched", "attachment-1", None),
    ],
)
def test_a_part_that_is_not_shown_is_a_file(subtype, content_type, name, problem):
    content = b"Subject: x\r\n\r\nbare\nline ends \xff\r\n"
    raw = multipart(subtype, HELLO, part(content_type, content))
    assert read_body(raw).text == "Hello"
    assert [(one.filename, one.content) for one in files(raw)] == [(name, content)]
    assert [one.startswith(problem) for one in read_body(raw).problems] == ([True] if problem else [])


def test_a_mail_may_have_no_text():
    raw = part("application/pdf; name=scan.pdf", base64.encodebytes(bytes(range(256))), BASE64)
    body = read_body(raw)
    assert (body.text, body.reply_text, body.html, body.problems) == ("", "", None, ())
    assert [(one.filename, one.content) for one in files(raw)] == [("scan.pdf", bytes(range(256)))]
    assert read_body(b"").text == ""
    assert read_body(multipart("mixed", part("text/plain; name=note.txt", "Hello"))).text == "Hello"


def test_text_past_the_limit_is_a_file():
    raw = part("text/plain", b"x" * MAX_TEXT_BYTES + b"end")
    body = read_body(raw)
    assert len(body.text) == MAX_TEXT_BYTES and "among the files" in body.problems[0]
    assert read_file(raw, 0).content.endswith(b"xend")
    with pytest.raises(Refusal, match="too_many_parts"):
        read_body(multipart("mixed", *[HELLO] * 1000))


def test_file_names_and_types_are_safe():
    names = {
        "../../etc/passwd": "passwd",
        "C:\\Users\\pat\\scan.pdf": "scan.pdf",
        "invoice\u202efdp.exe": "invoice_fdp.exe",
        ".bashrc": "bashrc",
        "-rf": "rf",
        "NUL.txt": "_NUL.txt",
        "é" * 300 + ".pdf": "é" * 100 + ".pdf",
        "报告 1.pdf": "报告 1.pdf",
        "..": "attachment-9",
    }
    assert [one.filename for one in files(letter(files=[(name, b"x") for name in names]))] == list(names.values())
    odd = part(f"image/{'x' * 300}; name*=utf-8''a%0D%0A%00b", "x", "Content-ID: <a\0b>")
    (one,) = files(multipart("related", part("text/html", "Hi"), odd))
    assert (one.filename, one.content_type, one.content_id) == ("a b", "application/octet-stream", None)


def test_an_inline_image_keeps_its_link():
    image = part("image/png", "x", "Content-ID: <logo@example.com>")
    raw = multipart("related", part("text/html", '<img src="cid:logo@example.com">'), image)
    assert '<img src="cid:logo@example.com">' in read_body(raw).html
    assert [(one.filename, one.content_id) for one in files(raw)] == [("attachment-1.png", "logo@example.com")]


def heading(raw, delivered_to=None):
    found = read_heading(RawMime.split(raw), delivered_to)
    assert HEADING_JSON.validate_json(HEADING_JSON.dump_json(found)) == found
    return found


def test_a_date_is_in_utc_or_missing():
    ten = datetime(2026, 1, 5, 10, tzinfo=UTC)
    dates = {
        b"Mon, 5 Jan 2026 11:00:00 +0100 (Mitteleurop\xe4ische Zeit)": ten,
        b"5 Jan 2026 10:00": ten,
        b"5 Jan 26 10:00:00 -0000": ten,
        b"5 Jan 2026 10:00:00 +9999": None,
        b"31 Dec 9999 23:59:59 -2300": None,
        b"31 Feb 2026 10:00:00 +0000": None,
        b"5 Jan 99999999999999999999 10:00": None,
        b"soon": None,
    }
    assert {value: heading(b"Date: %b\r\n\r\n" % value).date for value in dates} == dates


def test_raw_headers_are_read_as_utf8():
    found = heading("From: Иван <ivan@example.com>\r\nSubject: Привет\r\n".encode())
    assert (found.sender, found.subject) == (Mailbox("ivan@example.com", "Иван"), "Привет")
    assert heading(b"Subject: Gr\xfc\xdfe\r\n\r\n").subject == "Gr\ufffd\ufffde"


def test_a_heading_holds_no_control_character_or_half_of_a_pair():
    found = heading(
        b"From: =?utf-7?q?a+2AA-b?= <a@example.com>\r\nSubject: a\0b=?utf-8?q?=00?=c\r\n", "a\udcff@example.com"
    )
    assert (found.sender.name, found.subject, found.delivered_to) == ("a b", "a b c", "a @example.com")


def test_ids_get_their_brackets():
    found = heading(b"Message-ID: a@b\r\nIn-Reply-To: mail of Pat <c@\r\n d>\r\nReferences: e@f,g@h (none)\r\n\r\n")
    assert (found.rfc_message_id, found.in_reply_to, found.references) == ("<a@b>", ("<c@d>",), ("<e@f>", "<g@h>"))
