import yaml

from tests.support.processes import run_cli


async def test_apply_send_and_look_up(start_sending, office, environ, sink, tmp_path):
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
