import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.commands import MAX_BODY_BYTES, MAX_COMMAND_BYTES
from postroom.results import Refusal
from postroom_core.intake.decoder import decode_body

GOOD = '{"to": "a@example.com"}'


def nested(depth):
    """A command whose outermost object counts as the first level."""
    return '{"variables": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("command", "code", "field"),
    [
        (r'{"subject": "a\u0000b"}', "invalid_character", "subject"),
        (r'{"variables": {"a": ["\ud83d"]}}', "invalid_character", "variables"),
        (r'{"variables": {"\udc00": 1}}', "invalid_character", "variables"),
        (r'{"\u0000": 1}', "invalid_character", None),
        ('{"variables": {"n": NaN}}', "invalid_number", "variables"),
        ('{"variables": {"n": 1e999999999999999999999}}', "invalid_number", "variables"),
        ('{"variables": {"n": ' + "9" * 5000 + "}}", "invalid_number", "variables"),
        ('{"to": "a@example.com", "to": "b@example.com"}', "repeated_field", None),
        (nested(33), "too_deep", "variables"),
        (nested(50_000), "too_deep", None),
        ('{"text": "' + "é" * (MAX_COMMAND_BYTES // 2) + '"}', "too_large", None),
        ('"text"', "invalid_command", None),
        ("null", "invalid_command", None),
        (f"[{GOOD}]", "invalid_command", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_flaw_spares_its_neighbours(command, code, field):
    before, flawed, after = decode_body(f"[{GOOD}, {command}, {GOOD}]".encode()).commands
    assert [(flaw.code, flaw.field) for flaw in flawed.flaws] == [(code, field)]
    assert before.fields == after.fields
    assert (after.fields, after.flaws) == ({"to": "a@example.com"}, ())


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "invalid_json"),
        (b'{"to": ', "invalid_json"),
        (b'{"subject": "\xe9"}', "invalid_json"),
        (GOOD.encode("utf-16"), "invalid_json"),
        (f"{GOOD}\n{GOOD}".encode(), "invalid_json"),
        (f"[{GOOD},]".encode(), "invalid_json"),
        (f"[{GOOD} {GOOD}]".encode(), "invalid_json"),
        (b"[", "invalid_json"),
        (b"[" * 100_000, "too_deep"),
        (json.dumps([{}] * 1001).encode(), "too_many_commands"),
        (b" " * (MAX_BODY_BYTES + 1), "too_large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unreadable_body_is_refused_whole(body, code):
    with pytest.raises(Refusal) as refusal:
        decode_body(body)
    assert [reason.code for reason in refusal.value.reasons] == [code]


def test_what_is_just_within_the_limits_passes():
    assert decode_body(nested(32).encode()).commands[0].flaws == ()
    assert len(decode_body(json.dumps([{}] * 1000).encode()).commands) == 1000


def test_numbers_stay_as_sent_and_null_means_absent():
    (command,) = decode_body(b'\xef\xbb\xbf {"cc": null, "variables": {"a": 19.90, "b": "\\ud83d\\ude00"}}').commands
    assert command.fields == {"variables": {"a": Decimal("19.90"), "b": "😀"}}
    assert str(command.fields["variables"]["a"]) == "19.90"


TEXT = st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=8)
VALUES = st.recursive(
    st.booleans() | st.integers(-(10**30), 10**30) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


@given(st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=4), st.sampled_from([None, 0, 2]))
def test_sound_commands_are_read_as_the_standard_library_reads_them(commands, indent):
    body = decode_body(json.dumps(commands, indent=indent).encode())
    assert [command.fields for command in body.commands] == commands
    assert [json.loads(command.json) for command in body.commands] == commands
