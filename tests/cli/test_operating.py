import yaml

from tests.support.command_line import run_cli
from tests.support.harness import mail
from tests.support.scene import park


async def test_apply_send_and_look_up(start_sending, harness, environ, sink, tmp_path):
    async def postroom(*arguments):
        return await run_cli(environ, *arguments)

    file = tmp_path / "postroom.yaml"
    file.write_text(
        yaml.safe_dump(
            {
                "providers": [
                    sink.provider(name="new", secret_env="EMAIL_KEY", username_env="EMAIL_USER", default=False),
                    sink.provider(from_name="Shop"),
                ]
            }
        )
    )
    assert (await postroom("apply", file)).out.splitlines() == [
        "+ provider new: smtp",
        "~ provider relay: from_name",
        "Made 2 changes.",
    ]
    await start_sending()
    sent = await postroom(
        "send", "--to", "pat@example.com", "--subject", "Hi", "--text", "Hi", "--key", "k\x1b[2J", "--json"
    )
    await sink.wait_for(1)
    assert sink.received[0].message["From"] == "Shop <hello@example.com>"
    shown = (await postroom("messages", "show", sent.json["message_id"], "--json")).json
    assert (shown["status"], shown["provider"], len(shown["attempts"])) == ("SENT", "relay", 1)
    listed = (await postroom("messages", "list", "--to", "PAT@example.com", "--status", "sent")).out
    assert "pat@example.com" in listed
    assert "\x1b" not in listed

    refused = await postroom("send", "--to", "nonsense", "--subject", "Hi", "--text", "Hi")
    assert (refused.status, refused.out.splitlines()[0]) == (1, "REFUSED")
    assert (await postroom("providers", "test", "relay")).out.startswith("accepted")
    doctor = await postroom("doctor", "--json")
    failed = sorted(finding["detail"] for finding in doctor.json if finding["result"] == "fail")
    assert (doctor.status, failed) == (1, ["EMAIL_KEY is not set here", "EMAIL_USER is not set here"])


async def test_every_change_is_audited(environ, harness):
    await harness.submit(mail(send_after="2127-01-01T00:00:00Z"))
    await park(harness)
    typed = [
        "messages send-now 1",
        "messages cancel 1",
        "messages resend 1",
        "parked discard 1",
        "providers pause relay",
    ]
    for command in typed:
        assert (await run_cli(environ, *command.split())).status == 0, command
    entries = (await run_cli(environ, "audit", "--json")).json[: len(typed)]
    assert [entry["action"] for entry in reversed(entries)] == [
        "message.send_now",
        "message.cancel",
        "message.resend",
        "parked.discard",
        "provider.pause",
    ]


async def test_each_listing_has_its_own_longest_page(environ, harness):
    longest = {"messages list": 10_000, "parked list": 10_000, "suppressions list": 100_000, "audit": 100_000}
    for command, limit in longest.items():
        assert (await run_cli(environ, *command.split(), "--limit", str(limit))).status == 0, command
        assert (await run_cli(environ, *command.split(), "--limit", str(limit + 1))).status == 2, command
