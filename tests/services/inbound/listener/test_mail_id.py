import pytest

from postroom_inbound.listener.mail_id import mail_id

ID, DATE = b"Message-ID: <1@example.com>\r\n", b"Date: Thu, 14 Mar 2030 09:00:00 +0000\r\n"
FIRST, SECOND = (b"Received: by mx.example.com\r\n\tid %d\r\n" % number for number in (1, 2))
BODY = b"Subject: Door\r\n\r\nIt is open.\r\n"


@pytest.mark.parametrize(
    ("one", "other", "is_repeat"),
    [
        (ID + BODY, ID + BODY, True),
        (FIRST + BODY, FIRST + BODY, True),
        (FIRST + ID + DATE + BODY, b"DKIM-Signature: t=2;\r\n b=x\r\n" + SECOND + ID + DATE + BODY, True),
        (DATE + BODY, DATE + BODY, False),
        (b"Message-ID: <>\r\n" + BODY, b"Message-ID: <>\r\n" + BODY, False),
        (BODY + ID + FIRST, BODY + ID + FIRST, False),
        (FIRST + DATE + BODY, SECOND + DATE + BODY, False),
        (FIRST + ID + BODY, SECOND + ID + BODY, False),
        (ID + DATE + BODY, ID + DATE + BODY + b"Still.\r\n", False),
        (ID + DATE + BODY + FIRST, ID + DATE + BODY + SECOND, False),
        (ID + DATE + b"X: y\r\n" * 20_000 + b"a", ID + DATE + b"X: y\r\n" * 20_000 + b"b", False),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_only_a_repeat_has_the_same_id(one, other, is_repeat):
    assert (mail_id("", one) == mail_id("", other)) == is_repeat
    assert mail_id("a@example.com", one) != mail_id("b@example.com", other)
