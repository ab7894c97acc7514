"""The CPU time and peak memory of `read_body` for the largest mails, and for the shapes that cost it most.

    python -m benchmarks.received_mail [PART OF A NAME...]

Each mail is read in a new process, at a quarter of its size and at its full size. Linear work takes four times as long.
"""

import base64
import random
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE, Popen

from benchmarks.installation import own_peak_mib
from postroom_core.mime.bodies import MAX_TEXT_BYTES

MAIL_BYTES = 40 * 1024 * 1024
BASE64 = b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n"
HTML = b"Content-Type: text/html\n\n"
ATTRIBUTION = b"On Mon, Jan 5, 2026 at 10:02 AM Pat <pat@example.com> wrote:\n"


def repeated(start, piece, size=MAX_TEXT_BYTES - 1000, end=b""):
    return lambda share: start + piece * int(size * share / len(piece)) + end


def numbered(start, piece, end=b""):
    return lambda share: start + b"".join(piece % at for at in range(int(4e6 * share / (len(piece) + 4)))) + end


def nested(share):
    start = b"".join(b"Content-Type: multipart/mixed; boundary=%b\n\n--%b\n" % ((b"b" * n,) * 2) for n in range(1, 20))
    return repeated(start + b"Content-Type: application/pdf\n\n", b"\n--b-", MAIL_BYTES)(share)


MAILS = {
    "one file of 40 MiB": lambda share: BASE64 + base64.encodebytes(random.randbytes(int(MAIL_BYTES * share * 0.74))),
    "base64 that is all padding": repeated(BASE64, b"QQ=", MAIL_BYTES),
    "text parts and HTML": lambda share: (
        b"Content-Type: multipart/mixed; boundary=b\n\n--b\n%bx\n--b\n\nx%b" % (HTML, b"&\n" * int(2e6 * share))
    ),
    "near boundaries in 20 levels": nested,
    "plain text of 40 MiB": repeated(b"\n", b"A line of ordinary words.\n", MAIL_BYTES),
    "flowed empty lines": repeated(b"Content-Type: text/plain; format=flowed\n\n", b"\n"),
    "control characters": repeated(b"\n", b"\0"),
    "near attributions": repeated(b"\n", b"On 5 Jan 2026 10:02 " * 4 + b"a@b.c wrote it:\n"),
    "near header blocks": repeated(b"\n", b"From: " + b"a" * 80 + b"\n"),
    "rules": repeated(b"\n", b"-" * 399 + b"x\n"),
    "near hints": repeated(b"\n", b"see note ", end=b"\n\n" + ATTRIBUTION + b"> a"),
    "HTML table": repeated(HTML + b"<table>", b'<tr><td style="color:red;padding:4px">Some words in a cell</td></tr>'),
    "HTML nested": repeated(HTML, b"<div>" + b"x" * 16),
    "HTML tags only": repeated(HTML, b"<p>"),
    "HTML between rows": repeated(HTML + b"<table>", b"some text here<br><tr>some more of the text"),
    "HTML unclosed formatting": numbered(HTML, b'<p><b title="%d">some text in this paragraph'),
    "HTML attributes": numbered(HTML + b"<p ", b"a%d ", b">"),
    "HTML declarations": repeated(HTML, b'<p style="%b">x' % (b"color:a;" * 2000)),
    "HTML images": repeated(HTML, b"<img src=//a alt=bcd>"),
    "HTML references": repeated(HTML, b"&a"),
    "HTML non-breaking spaces": repeated(HTML, "\xa0".encode()),
    "HTML long titles": repeated(HTML, b'<p title="%b">x' % (b"&" * 16000)),
    "HTML long alt texts": repeated(HTML, b'<img alt="%b">' % (b"\xa0" * 16000)),
    "HTML quoted lines": repeated(HTML + b"<blockquote>" * 100 + b"<pre>", b"a\n"),
}


# It imports no more than a worker does, and stays alive until its memory has been read.
READER = """
import pathlib, sys, time
from postroom_core.mime.received import read_body
raw = pathlib.Path(sys.argv[1]).read_bytes()
start = time.process_time()
read_body(raw)
print(time.process_time() - start, flush=True)
sys.stdin.read()
"""


def measure(raw):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(raw)
        with Popen([sys.executable, "-c", READER, file.name], stdin=PIPE, stdout=PIPE) as reader:
            return f"{float(reader.stdout.readline()):.2f} s, {own_peak_mib(reader):.0f} MiB"


def main():
    print("| Mail | A quarter | Full size |\n|---|---|---|")
    for name, make in MAILS.items():
        if len(sys.argv) == 1 or any(part in name for part in sys.argv[1:]):
            print(f"| {name} | {measure(make(0.25))} | {measure(make(1))} |", flush=True)


if __name__ == "__main__":
    main()
