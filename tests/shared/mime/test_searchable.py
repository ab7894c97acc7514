import base64
import random
from functools import partial

import pytest

from postroom_core.admin.erasure.mentions import Mentions
from tests.support import received

MENTIONS = Mentions(["pat@example.com", "jörg@example.com"])
letter = partial(received.letter, sender="lee@example.com")


def encoded(data, charset="utf-8"):
    head = f"Content-Type: text/plain; charset={charset}\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    return head.encode() + base64.encodebytes(data)


def mails_naming(name):
    address, padding = f"{name}@example.com", "x" * 50 + " "
    plain = (padding + address).encode()
    word = base64.b64encode(address.encode()).decode()
    yield "a header", letter(Cc=address.upper())
    yield "base64, across two lines", encoded(plain)
    yield "base64 that is cut short", encoded(plain + b" and more")[:-4]
    yield "quoted-printable", f"\r\nAsk {name[:-3]}=\r\n{name[-3:]}=40exam=\r\nple.com".encode()
    yield "a soft break before the address's end", f"\r\n{name[:-3]}=\npat@example.com".encode()
    yield "encoded words", f"Subject: =?utf-8?B?{word[:8]}?=\r\n =?utf-8?B?{word[8:]}?=\r\n\r\n".encode()
    yield "HTML", letter(html=f"<p>&#{'1' * 5000}; {name}&#64;example&#x2e;com</p>")
    yield "a file", letter(files=[("list.csv", plain)])
    yield "a file in UTF-16", letter(files=[("list.txt", plain.decode().encode("utf-16"))])
    yield "a mail in a mail in a mail", letter(files=[("a.eml", letter(files=[("b.eml", encoded(plain))]))])
    yield "a bounce that quotes base64 as text", b"Subject: Failed\r\n\r\nThis is a copy:\r\n\r\n" + encoded(plain)
    yield "Japanese", encoded(f"連絡{address}まで".encode("iso-2022-jp"), "iso-2022-jp")
    unfinished_escape = f"連絡{address}まで".encode("iso-2022-jp") + b"\x1b$" + b"(" * 9
    yield (
        "Japanese that ends inside an escape",
        b"Content-Type: text/plain; charset=iso-2022-jp\r\n\r\n" + unfinished_escape,
    )
    yield "Latin-1", encoded(address.replace("pat", "jörg").encode("latin-1"), "iso-8859-1")
    yield "the end of a block", b"\r\n" + b" " * (1024 * 1024 - 4) + address.encode()
    parts = b"--b\r\n\r\n" * 2000 + b"--b\r\n" + encoded(plain)
    yield "too many parts", b"Content-Type: multipart/mixed; boundary=b\r\n\r\n" + parts


@pytest.mark.parametrize("name", ["pat", "expat"])
def test_an_address_is_found_in_every_encoding_and_not_in_a_longer_one(name):
    assert [where for where, raw in mails_naming(name) if MENTIONS.found_in_mail(raw) != (name == "pat")] == []


def test_damaged_mail_raises_nothing():
    chance, samples = (
        random.Random(1),
        [raw for _, raw in mails_naming("sam") if len(raw) < 2000 and b"pat@" not in raw],
    )
    pieces = [b"=", b"\n", b"\xff", b"\0", b"A", b"&#", b"?=", b" charset=utf-16 ", b" charset=iso-2022-kr ", b"\x1b$"]
    for _ in range(500):
        raw = bytearray(chance.choice(samples))
        for _ in range(6):
            at = chance.randrange(len(raw))
            raw[at : at + chance.randrange(3)] = chance.choice(pieces)
        assert not MENTIONS.found_in_mail(bytes(raw))
