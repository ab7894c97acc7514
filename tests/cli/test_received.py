from tests.support.command_line import output_of, run_cli
from tests.support.received import arrive, letter

ESCAPE = "\x1b]0;title\x07\x9b2J"


async def test_finding_reading_and_routing_received_mail(harness, environ, tmp_path):
    vendor = {"name": "posts", "kind": "postmark", "webhook_secret_env": "EMAIL_HOOK"}
    await harness.configure(inbound=[vendor], inbound_routes=[{"name": "support", "to": "help@example.com"}])
    raw = letter(f"One {ESCAPE}\nTwo", Subject=ESCAPE, files=[(f"a{ESCAPE}.txt", b"\0file")])
    id, saved = await arrive(harness, raw), tmp_path / "saved"

    def inbound(*arguments, status=0):
        return output_of(environ, "inbound", *arguments, status=status)

    (listed,) = (await run_cli(environ, "inbound", "list", "--status", "unmatched", "--json")).json
    assert (listed["id"], listed["message_id"], listed["linked_record"]) == (str(id), None, None)
    assert "Nothing matches it" in await inbound("show", id)
    body = await inbound("body", id)
    assert (body.replace("\n", "").isprintable(), "\nTwo\n" in body) == (True, True)
    await inbound("attachment", id, 0, "-o", saved)
    assert "has no attachment 1" in await inbound("attachment", id, 1, "-o", saved, status=1)
    assert (saved.read_bytes(), saved.stat().st_mode & 0o777) == (b"\0file", 0o600)
    assert (await inbound("raw", id, "-o", "-")).encode() == raw
    assert "Rejected" in await inbound("reject", id)
    assert "Only admins may read it" in await inbound("route", id, "--route", "support")
    assert "/hooks/inbound/postmark/posts" in await inbound("sources")
    assert "help@example.com" in await inbound("routes")
