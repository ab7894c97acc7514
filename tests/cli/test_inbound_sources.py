"""What `postroom check` and `postroom doctor` say about the entries of `inbound`."""

import pytest

from postroom_cli.commands.doctor import diagnose
from postroom_cli.configuration_file import read_configurations
from postroom_core.admin.check import check_files
from postroom_core.config.sections import ConfigurationError
from tests.support.filled_database import let_pass

DESK = {
    "name": "desk",
    "kind": "imap",
    "host": "imap.example.com",
    "username_env": "EMAIL_USER",
    "secret_env": "EMAIL_PASSWORD",
}


def check(tmp_path, *entries):
    """An entry starts on line 2, and its sixth key is on line 7."""
    lines = ["\n  ".join(f"{key}: {value}" for key, value in entry.items() if value is not None) for entry in entries]
    (path := tmp_path / "f.yaml").write_text("inbound:\n" + "".join(f"- {entry}\n" for entry in lines))
    return check_files(read_configurations([path])).listed["inbound"]


def test_an_entry_may_be_written_as_people_type_it(tmp_path):
    typed = {"kind": "IMAP", "security": "STARTTLS", "folder": "Inbox", "read_since": "2027-01-31", "port": '"143"'}
    desk = check(tmp_path, DESK | typed)["desk"]
    assert (desk.kind, desk.server_port, desk.folder, desk.read_since.day) == ("imap", 143, "INBOX", 31)


def test_a_mistake_is_named_with_its_file_and_line(tmp_path):
    for change, problem in [
        ({"kind": "pop3"}, "2: inbound[0]: kind must be one of imap, ses, postmark, sendgrid, mailgun, resend"),
        ({"kind": None}, "2: inbound[0]: kind must be one of imap,"),
        ({"host": None}, "2: inbound[0].host is required"),
        ({"host": "imaps://imap.example.com"}, "4: inbound[0].host: must be a server's name"),
        ({"foldr": "Work"}, "7: inbound[0].foldr is not a known key; did you mean `folder`?"),
        ({"password": "s3cret"}, "7: inbound[0].password is not a known key"),
        ({"security": "ssl"}, "7: inbound[0].security must be 'none', 'starttls' or 'tls'"),
        ({"read_since": 0}, "7: inbound[0].read_since: must be a day"),
        ({"secret_env": None}, "2: inbound desk: needs either secret_env"),
        ({"secret_env": "POSTROOM_SECRET_KEYS"}, "2: inbound desk: POSTROOM_SECRET_KEYS is one of Postroom's own"),
        ({"port": 143}, "2: inbound desk: port 143 needs `security: starttls`"),
        ({"after_storing": "move"}, "2: inbound desk: move_to and `after_storing: move` go together"),
        ({"after_storing": "move", "move_to": "inbox"}, "2: inbound desk: move_to must not be the folder"),
    ]:
        with pytest.raises(ConfigurationError) as refused:
            check(tmp_path, DESK | change)
        (found,) = refused.value.problems
        assert f"f.yaml:{problem}" in found and "s3cret" not in found
    with pytest.raises(ConfigurationError, match=":7: inbound twin: it reads the same folder as desk"):
        check(tmp_path, DESK, DESK | {"name": "twin"})


async def test_doctor_finds_unset_variables_and_mailboxes_that_are_not_read(harness, environ):
    async def failures():
        findings = await diagnose(harness.runtime)
        return [(one.check, one.detail) for one in findings if one.check.startswith("inbound") and one.result != "ok"]

    vendor = {"name": "vendor", "kind": "postmark", "webhook_secret_env": "EMAIL_HOOK"}
    await harness.configure(inbound=[DESK, vendor])
    environ["EMAIL_USER"] = "desk"
    assert await failures() == [
        ("inbound desk", "EMAIL_PASSWORD is not set here"),
        ("inbound vendor", "EMAIL_HOOK is not set here"),
    ]
    environ.update(EMAIL_PASSWORD="a", EMAIL_HOOK="b:c")
    await let_pass(harness, "2 minutes")
    assert await failures() == [("inbound desk", "nobody polls this mailbox; run `postroom run imap`")]
    await harness.sql("INSERT INTO imap_poll (source, error_code, error) VALUES ('desk', 'login', 'refused')")
    assert await failures() == [("inbound desk", "failing: refused")]
