import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.addresses import AddressError, Mailbox, address_key, mask_address, parse_mailbox
from postroom.commands import NamedAddress


@pytest.mark.parametrize(
    ("text", "address", "name"),
    [
        (" Pat@Example.COM ", "Pat@example.com", ""),
        ("ops@corp.local", "ops@corp.local", ""),
        ("root@localhost", "root@localhost", ""),
        ("o'neil+tag@a.test", "o'neil+tag@a.test", ""),
        ("zoë@example.com", "zoë@example.com", ""),
        ("kim@straße.example.com", "kim@xn--strae-oqa.example.com", ""),
        ("kim@BÜCHER.example", "kim@xn--bcher-kva.example", ""),
        ('"pat lee"@example.com', '"pat lee"@example.com', ""),
        ('Pat <"a>b"@example.com>', '"a>b"@example.com', "Pat"),
        ("<pat@example.com>", "pat@example.com", ""),
        ("Pat< pat@example.com >", "pat@example.com", "Pat"),
        ("Okafor, Ada (Billing) <ada@example.com>", "ada@example.com", "Okafor, Ada (Billing)"),
        (r'"Ada \"A\", <x>" <ada@example.com>', "ada@example.com", 'Ada "A", <x>'),
        ("pat@example.com <pat@example.com>", "pat@example.com", "pat@example.com"),
        ("Pat\r\nBcc: x <pat@example.com>", "pat@example.com", "Pat Bcc: x"),
    ],
)
def test_what_people_type_is_read(text, address, name):
    assert parse_mailbox(text) == Mailbox(address, name)


def test_a_name_given_apart_needs_no_quoting():
    assert parse_mailbox(NamedAddress(name="A <b>, c", address="a@example.com")) == Mailbox("a@example.com", "A <b>, c")


def test_several_addresses_in_one_string_are_refused_with_advice():
    for first in ("a@example.com", "A <a@example.com>", '"A, B" <a@example.com>'):
        for separator in (", ", ",", ";", "; ", " ", "\n"):
            for second in ("b@example.com", "B <b@example.com>", "<b@example.com>"):
                if first == "a@example.com" and separator.isspace() and "<" in second:
                    continue  # An address as part of a name.
                with pytest.raises(AddressError, match="send a list"):
                    parse_mailbox(first + separator + second)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        ("pat", "no @"),
        ("@example.com", "nothing before"),
        ("pat@@example.com", "more than one @"),
        ("pat@example", "needs a domain"),
        ("pat@example..com", "needs a domain"),
        ("pat@-a.example.com", "needs a domain"),
        ("pat@127.0.0.1", "needs a domain"),
        ("pat@example.com\r\nDATA", "needs a domain"),
        ("pat.@example.com", "has a dot"),
        ("Pat pat@example.com", "write a name as"),
        ('"a\r\nb"@example.com', "line break"),
        ("p\u200bat@example.com", "invisible"),
        ("=?utf-8?q?pat?=@example.com", "encoded word"),
        ("é" * 33 + "@example.com", "64 bytes"),
        (f"{'q' * 64}@{'d' * 62}.{'d' * 62}.{'d' * 62}.com", "254 bytes"),
        (f"{'n' * 257} <pat@example.com>", "256 characters"),
        ("x" * 1001, "1000 characters"),
    ],
)
def test_a_bad_address_is_refused_with_its_cause(text, reason):
    with pytest.raises(AddressError, match=reason):
        parse_mailbox(text)


@given(st.text('ab."\\<>@, \r\né\ud83d', max_size=6), st.text("ab.é\n\ud83d>", max_size=3))
def test_whatever_is_accepted_is_safe_in_a_command_and_reads_back(local_part, domain):
    try:
        address = parse_mailbox(f"{local_part}@{domain}example.com").address
    except AddressError as error:
        assert "example.com" not in str(error).replace("such as example.com", "")
    else:
        assert address.isprintable() and parse_mailbox(address) == Mailbox(address)


def test_one_person_has_one_key_and_others_have_theirs():
    assert len({address_key(one) for one in ("Lee@Example.com", " lee@example.com", '"lee"@example.com')}) == 1
    assert address_key("ZOE\u0308@straße.example") == address_key("zoë@xn--strae-oqa.example")
    different = ["a.b", "ab", "ab+c", "maße", "masse"]
    assert len({address_key(f"{one}@example.com") for one in different}) == len(different)


def test_a_mask_keeps_at_most_one_letter():
    masks = [mask_address(one) for one in ("pat@example.com", "jo@example.com", "pat")]
    assert masks == ["p***@example.com", "***@example.com", "***"]
