import pytest

from postroom_core.inbound.arrivals import Checks
from postroom_core.mime.raw import RawMime
from postroom_inbox_processor.mail.checks import check_sender

OURS = "mx.example.net"
PASS, FAIL = "dmarc=pass header.from=example.com", "dmarc=fail header.from=example.com"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ([], "UNCHECKED"),
        ([f"{OURS}; {PASS}"], "VERIFIED"),
        (["MX.example.net 1;\r\n\tDMARC = Pass (p=reject) header.from=Example.com"], "VERIFIED"),
        ([f'{OURS}; dkim=pass header.i=@example.com header.b="a;b"; spf=fail'], "VERIFIED"),
        ([f"{OURS}; spf=pass smtp.mailfrom=pat@example.com"], "VERIFIED"),
        ([f"{OURS}; {PASS}", f"earlier.example; {FAIL}"], "VERIFIED"),
        ([f"other.example; {PASS}"], "UNCHECKED"),
        ([f"{OURS}; none", f"{OURS}; {PASS}"], "UNCHECKED"),
        ([f"{OURS}; dmarc=pass header.from=evil.example"], "UNCHECKED"),
        ([f"{OURS}; dkim=pass header.d=ample.com; spf=pass smtp.mailfrom=example.com@evil.example"], "UNCHECKED"),
        ([f"{OURS}; dkim=fail header.d=list.example; spf=none; dmarc=temperror"], "UNCHECKED"),
        ([f'{OURS}; spf=pass smtp.mailfrom="a; {PASS} "@evil.example'], "UNCHECKED"),
        ([f'{OURS}; spf=pass smtp.mailfrom="a smtp.mailfrom=example.com "@evil.example'], "UNCHECKED"),
        ([f"{OURS}; spf=none (of (a) b; {PASS} )"], "UNCHECKED"),
        ([f"{OURS}; {FAIL}", f"{OURS}; {PASS}"], "FAILED"),
        ([f"{OURS}; dkim=pass header.d=evil.example; spf=softfail smtp.mailfrom=example.com"], "FAILED"),
        ([f"{OURS}; dkim=fail header.d=example.com"], "FAILED"),
        ([f"forged.example; {PASS}", "other.example; spf=fail smtp.mailfrom=example.com"], "FAILED"),
        ([f"spf=none (sender IP is 192.0.2.1) smtp.mailfrom=x.example;{FAIL} action=oreject"], "FAILED"),
    ],
)
def test_a_pass_counts_only_from_our_server_and_a_failure_from_any(headers, expected):
    mime = RawMime.split("".join(f"Authentication-Results: {one}\r\n" for one in headers).encode())
    assert check_sender(mime, "example.com", OURS, Checks()).name == expected
    assert check_sender(mime, "example.com", None, Checks()).name != "VERIFIED"


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        (Checks(dmarc="PASS", spf="fail"), "VERIFIED"),
        (Checks(spf="pass", dkim="pass"), "UNCHECKED"),
        (Checks(spf="fail", dkim="pass"), "UNCHECKED"),
        (Checks(spf="fail", dkim="none"), "FAILED"),
        (Checks(spf="pass", dkim="pass", dmarc="fail"), "FAILED"),
    ],
)
def test_a_vendors_spf_or_dkim_pass_names_no_domain_and_so_verifies_nobody(checks, expected):
    assert check_sender(RawMime.split(b""), "example.com", None, checks).name == expected
