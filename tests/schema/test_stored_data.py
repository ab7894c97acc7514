"""What the released version stored works after every migration. `released/fill.py` shows what that is."""

import asyncio
import copy
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from types import SimpleNamespace

import httpx
import pytest
from sqlalchemy import text

from postroom_api import in_app_tokens
from postroom_cli.commands.doctor import diagnose
from postroom_cli.commands.migrate import encrypt_subjects, upgrade_schema
from postroom_cli.operator import local_caller
from postroom_cli.stack.programs import install
from postroom_core.admin.rekey import rekey
from postroom_core.config.sections import ConfigurationError
from postroom_core.delivery.model import Priority, short_hash
from postroom_core.email.clear_subjects import SubjectEncrypter
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.loops import transact_with_retry
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher import service as dispatcher
from postroom_dispatcher.channels.status_events import StatusEventChannel
from postroom_dispatcher.jobs import clear_subjects
from postroom_inbox_processor.service import WebhookInboxChannel
from postroom_webhooks.service import build_app
from tests.schema.released.loading import GIVEN, load_released
from tests.support.command_line import output_of
from tests.support.databases import temporary_database
from tests.support.feedback import work_off
from tests.support.filled_database import everything, let_pass, purge, tables_naming
from tests.support.harness import Harness, mail
from tests.support.notification_harness import PHONE, notification
from tests.support.people import erase_as_foreseen, exported
from tests.support.stand_ins import Apns
from tests.support.waiting import until

IDS, COMMANDS, LINKS, API_KEYS = (GIVEN[name] for name in ("ids", "commands", "links", "api_keys"))
ONE_CLICK = {"List-Unsubscribe": "One-Click"}
WAITING_MAIL = {
    *(("pat", subject) for subject in ("Reset", "Retried", "Bulk", "Your appointment", "Pushed")),
    *(("pat", "Daily summary: 2 updates"), ("kim", "Receipt"), ("lee", "Quiet")),
}


@pytest.fixture(scope="module")
def _migrated_release(postgres_url):
    with temporary_database(postgres_url) as url, ThreadPoolExecutor(1) as thread:
        for step in (load_released, upgrade_schema):
            thread.submit(asyncio.run, step(url)).result()
        yield url


@pytest.fixture
def database_url(postgres_url, _migrated_release):
    with temporary_database(postgres_url, _migrated_release) as url:
        yield url


@pytest.fixture
def environ(environ):
    return environ | {"POSTROOM_SECRET_KEYS": GIVEN["secret_key"]}


@pytest.fixture
async def apns(stand_in):
    return await stand_in(Apns)


@pytest.fixture
async def harness(runtime, sink, apns):
    """Nothing is applied, since an upgrade must work without. Only the stand-ins' ports differ from what was stored."""
    harness = Harness(runtime, sink)
    for table, name, port in (
        ("email_provider", "relay", {"port": sink.port}),
        ("channel_account", "ios", {"base_url": apns.url}),
    ):
        change = f"UPDATE {table} SET settings = settings || CAST(:port AS jsonb) WHERE name = :name"
        await harness.sql(change, port=json.dumps(port), name=name)
    yield harness
    await harness.intake.aclose()


@pytest.fixture
def configuration(sink, apns):
    configuration = copy.deepcopy(GIVEN["configuration"])
    configuration["providers"][0]["port"] = sink.port
    configuration["push_apps"][0]["base_url"] = apns.url
    return configuration


@pytest.fixture
async def recipient(harness, runtime):
    """A recipient's browser. The service gets a client that reaches nothing."""
    async with httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(404))) as nowhere:
        app = httpx.ASGITransport(build_app(runtime, nowhere))
        async with httpx.AsyncClient(transport=app, base_url="https://mail.example.com") as http:
            yield http


async def send_all(notifier):
    # The provider was stored as unhealthy, so the first round is its probe.
    for _ in range(2):
        await notifier.pass_time()
    return [(one.recipients[0].partition("@")[0], one.message["Subject"]) for one in notifier.sink.received]


async def allowed(harness, name):
    """The categories of mail that would go to this person."""
    categories = ("SECURITY", "TRANSACTIONAL", "MARKETING")
    results = await harness.submit([mail(to=f"{name}@example.com", category=category) for category in categories])
    return {category for category, result in zip(categories, results, strict=True) if result.status == "QUEUED"}


async def test_waiting_work_gets_its_place_and_goes_out_once(notifier, harness, sink, apns):
    places = {str(id): tuple(place) for id, *place in await harness.sql("SELECT id, queued_by, priority FROM delivery")}
    assert [places[IDS[name]] for name in ("Dead letter", "Bulk", "Receipt", "Reset", "Later")] == [
        ("shop", Priority.URGENT),
        ("shop", Priority.BULK),
        ("billing", Priority.URGENT),
        ("auth", Priority.SECURITY),
        ("app", Priority.URGENT),
    ]
    traits = f"SELECT sender_hash, domain_hash, recipient_hash FROM delivery WHERE id = {IDS['Receipt']}"
    assert await harness.sql(traits) == [
        tuple(map(short_hash, ("hello@example.com", "example.org", "kim@example.org")))
    ]

    sent = await send_all(notifier)
    assert (sent[0], sorted(sent)) == (("pat", "Reset"), sorted(WAITING_MAIL))
    by_subject = {one.message["Subject"]: one for one in sink.received}
    assert [part.get_content() for part in by_subject["Bulk"].message.iter_attachments()] == ["attached"]
    assert "Cardiology" in by_subject["Your appointment"].text
    assert all(title in by_subject["Daily summary: 2 updates"].text for title in ("First item", "Second item"))
    assert [(push["to"], push["title"]) for push in apns.delivered] == [(PHONE, "Pushed")]
    inboxes = {user: [item["title"] for item in await notifier.inbox(user)] for user in ("pat", "sam", "lee")}
    assert inboxes == {"pat": ["Welcome"], "sam": ["Later", "Welcome"], "lee": ["Quiet"]}


async def test_what_failed_is_replayed_unless_it_was_resent(notifier):
    await notifier.call("POST", "/emails/replay", {"ids": [IDS["Dead letter"], IDS["Resent"]]})
    (parked,) = (await notifier.call("GET", "/parked"))["items"]
    await notifier.call("POST", f"/parked/{parked['id']}/replay")
    assert sorted(await send_all(notifier)) == sorted({*WAITING_MAIL, ("pat", "Dead letter"), ("pat", "Parked")})
    (refusal,) = (await notifier.call("GET", "/refusals"))["items"]
    assert refusal["reasons"][0]["code"] == "invalid_address"


async def test_waiting_status_events_are_published(harness, runtime, broker):
    queue = await broker.declare_queue(exclusive=True)
    await queue.bind("postroom.events", "email.*")
    await work_off(runtime, StatusEventChannel(runtime))
    published = [await until(lambda: queue.get(fail=False)) for _ in range(5)]
    assert sorted(one.routing_key for one in published) == ["email.complained", *["email.dead_letter"] * 4]
    assert IDS["Dead letter"] in {json.loads(one.body)["data"]["message_id"] for one in published}


async def test_keys_and_tokens_do_what_they_did(notifier, harness, monkeypatch):
    shop = API_KEYS["shop"]
    repeats = [
        await notifier.call("POST", "/emails", COMMANDS["Sent"], 200, headers=shop),
        await notifier.call(
            "POST", "/emails", COMMANDS["By header"], 200, headers=shop | {"Idempotency-Key": "request-1"}
        ),
        (await harness.submit(COMMANDS["By message id"], "shop", message_id="m-1")).model_dump(),
    ]
    assert [(one["status"], one["message_id"]) for one in repeats] == [
        ("DUPLICATE", IDS[name]) for name in ("Sent", "By header", "By message id")
    ]
    await notifier.call("POST", "/emails", COMMANDS["Sent"] | {"text": "Other"}, 409, headers=shop)
    for name, status in (("shop", 202), ("support", 403), ("revoked", 401)):
        await notifier.call("POST", "/emails", mail(), status, headers=API_KEYS[name])
    await notifier.call("GET", f"/emails/{IDS['Reset']}", headers=API_KEYS["support"])

    monkeypatch.setattr(
        in_app_tokens, "time", SimpleNamespace(time=datetime.fromisoformat(GIVEN["stored_at"]).timestamp)
    )
    bearer = {"authorization": f"Bearer {GIVEN['inbox_token']}"}
    assert [item["title"] for item in (await notifier.call("GET", "/users/pat/inbox", headers=bearer))["items"]] == [
        "Welcome"
    ]
    await notifier.call("GET", "/users/sam/inbox", expect=403, headers=bearer)


async def test_suppressions_hold_and_only_the_misjudged_ones_are_lifted(notifier, harness, runtime):
    # With this code, only the word "full" shows that the mailbox lives, and that word seems to quote the subject.
    await harness.sql("UPDATE email_recipient SET reason = replace(reason, '552', '550')")
    await harness.sql("UPDATE email_message SET subject = 'Full' WHERE subject = 'To full'")
    await encrypt_subjects(runtime)
    for name in ("gone", "full", "busy", "manual", "erased"):
        assert await allowed(harness, name) == set()
    assert await allowed(harness, "angry") == {"SECURITY"}
    assert await allowed(harness, "left") == await allowed(harness, "imported") == {"SECURITY", "TRANSACTIONAL"}

    soft = (await notifier.call("GET", "/suppressions/soft-bounces"))["items"]
    assert [one["address"] for one in soft] == ["full@example.com", "busy@example.com"]
    await notifier.call("POST", "/suppressions/soft-bounces/lift", {"all": True})
    assert [len(await allowed(harness, name)) for name in ("gone", "full", "busy")] == [0, 3, 3]


async def test_links_work_and_the_latest_choice_stands(notifier, harness, runtime, recipient):
    assert (await recipient.post(LINKS["left"], data={"turn_on": "MARKETING"})).status_code == 200
    await work_off(runtime, WebhookInboxChannel(runtime))
    assert ["MARKETING" in await allowed(harness, name) for name in ("left", "back", "leaving")] == [True, True, False]

    await let_pass(harness, "1 year")
    await purge(runtime, 200)
    await notifier.call("POST", "/suppressions/import?reason=UNSUBSCRIBE", content="email\nback@example.com\n")
    assert "MARKETING" in await allowed(harness, "back")
    assert (await recipient.post(LINKS["back"], data=ONE_CLICK)).status_code == 200
    await work_off(runtime, WebhookInboxChannel(runtime))
    assert "MARKETING" not in await allowed(harness, "back")


async def test_preferences_hold_also_for_what_was_already_waiting(notifier, recipient):
    page = (await recipient.get(LINKS["pat"])).text
    assert "Company news" in page and "Clinic news" not in page

    await notifier.prefer("lee", channels={"email": False})
    id = await notifier.submit(title="New", recipients=["user:pat", "user:sam"])
    assert set(await send_all(notifier)) == WAITING_MAIL - {("lee", "Quiet")} | {("pat", "New")}
    assert (await notifier.decision(id, "in_app"), await notifier.decision(id, "email", "sam")) == (
        "preference",
        "preference",
    )
    assert await notifier.decision(IDS["Quiet"], "email", "lee") == "preference"
    assert await notifier.count("email_recipient WHERE reason = 'TOPIC_TURNED_OFF'") == 1


async def test_a_stored_user_goes_to_the_next_producer_that_writes_them(notifier):
    def naming(address):
        return notification(recipients=[{"user_id": "pat", "email": address}])

    assert (await notifier.call("GET", "/users/pat"))["owner"] is None
    await notifier.call("POST", "/notifications", naming("pat@example.com"), 202, headers=API_KEYS["shop"])
    other = await notifier.key("send", name="crm")
    refused = await notifier.call("POST", "/notifications", naming("bob@example.com"), 409, headers=other)
    assert refused["reasons"][0]["code"] == "user_conflict"
    user = await notifier.call("GET", "/users/pat")
    assert (user["owner"], user["email"], user["roles"]) == ("shop", "pat@example.com", ["staff"])


async def test_an_approval_holds_for_the_content_that_it_was_given_to(harness, configuration):
    async def reminder():
        message = await harness.message(await harness.submit(COMMANDS["Your appointment"], "shop"))
        return message.status, message.classified, message.template_version

    # The file lacks the entry for `*` that is now required. That stops `apply`, and no mail.
    with pytest.raises(ConfigurationError, match="default"):
        await harness.configure(**configuration)
    assert (await reminder(), (await harness.submit(mail())).status) == (("QUEUED", True, 1), "QUEUED")
    configuration["producers"].append({"name": "*"})
    assert [(change.kind, change.name) for change in await harness.configure(**configuration)] == [("producer", "*")]
    assert await reminder() == ("QUEUED", True, 1)

    configuration["templates"][0]["body"] += " Bring your results."
    await harness.configure(**configuration)
    assert await reminder() == ("QUEUED", True, 1)


async def test_it_can_be_erased_rekeyed_and_left_to_retention(notifier, harness, runtime, environ):
    export = await exported(runtime, "pat@example.com")
    assert {"Sent", "Bulk", "Your appointment"} <= {one["Subject"] for one in export.mails}
    assert [one["title"] for one in export["pushes"]] == ["Welcome", "Pushed"]
    await erase_as_foreseen(runtime, ["kim@example.org"])
    assert await tables_naming(runtime, "kim@example.org") == set()
    await let_pass(harness, "1 year")
    await purge(runtime, 200)
    assert set(await send_all(notifier)) == WAITING_MAIL - {("kim", "Receipt")}
    new = generate_key()
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": f"{new},{GIVEN['secret_key']}"}) as rotating:
        await rekey(rotating, local_caller())
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": new}) as rotated:
        assert '"parked"' in (await everything(rotated))["parked_command"]


async def test_migrate_encrypts_the_stored_subjects_but_only_with_the_right_key(harness, notifier, environ, broker):
    async def shown():
        hashes = [one["body_sha256"] for one in (await notifier.call("GET", "/emails"))["items"]]
        return list(zip(await harness.subjects(), reversed(hashes), strict=True))

    await harness.sql("UPDATE email_message SET subject = 'Dead letter of zq7' WHERE subject = 'Dead letter'")
    await harness.sql(
        "UPDATE delivery_attempt SET error = 'no thanks for Dead letter of zq7' WHERE delivery_id = :id",
        id=int(IDS["Dead letter"]),
    )
    before = await shown()
    for keys in ("", generate_key(), f"{generate_key()},{GIVEN['secret_key']}"):
        said = await output_of(environ | {"POSTROOM_SECRET_KEYS": keys}, "migrate")
        assert "subjects stay in clear" in said and "POSTROOM_SECRET_KEYS" in said
    assert await harness.count("email_message WHERE sealed_body_sha256 IS NOT NULL") == 0
    assert any("subjects are in clear" in finding.detail for finding in await diagnose(harness.runtime))

    assert f"stored mail: {len(before)}." in await output_of(environ, "migrate")
    after = await shown()
    assert [subject for subject, _ in after] == [subject for subject, _ in before]
    # Only the mail of notifications changes, whose hash let those who may list mail guess its private subject.
    assert (
        sum(old != new for old, new in zip(before, after, strict=True)) == await harness.count("notification_mail") > 0
    )
    dump = await asyncio.to_thread(
        subprocess.check_output, [install() / "bin/pg_dump", environ["POSTROOM_DATABASE_URL"]], text=True
    )
    assert "no thanks for [subject]" in dump
    secrets = ["zq7", "By message id", "To gone", "Retried", *(body_sha256 for _, body_sha256 in before)]
    assert [secret for secret in secrets if secret in dump] == []


async def test_a_dispatcher_encrypts_the_subjects_that_an_old_process_stores(harness, serve, broker, monkeypatch):
    async def none_in_clear():
        return not await harness.count("email_message WHERE subject IS NOT NULL OR body_sha256 <> ''")

    monkeypatch.setattr(clear_subjects, "CHECK_SECONDS", 0.05)
    await serve(dispatcher.serve)
    await until(none_in_clear)
    await harness.sql("""
        WITH new AS (
            INSERT INTO delivery (due_at, wake_at, channel, destination, lane, state)
            VALUES (now(), now(), 'email', 'relay', 'urgent', 'WAITING') RETURNING id
        )
        INSERT INTO email_message (id, classified, producer, category, rfc_message_id, sender, subject, body_sha256)
        SELECT id, false, 'shop', 'TRANSACTIONAL', '<a@example.com>', 'hello@example.com', 'Late', sha256('Hi') FROM new
    """)
    await until(none_in_clear)
    assert (await harness.subjects())[-1] == "Late"


async def test_a_batch_of_subjects_waits_for_no_lock(harness, runtime):
    encrypter, subjects = SubjectEncrypter(runtime.keyring, batch_size=4), await harness.subjects()
    async with runtime.database.transaction() as other:
        await other.execute(text("SELECT FROM email_message WHERE subject = 'Sent' FOR UPDATE"))
        while await transact_with_retry(runtime.database, encrypter.encrypt_batch) == 4:
            pass
    assert await harness.sql("SELECT subject FROM email_message WHERE subject IS NOT NULL") == [("Sent",)]
    assert await transact_with_retry(runtime.database, encrypter.encrypt_batch) == 1
    assert await harness.subjects() == subjects


async def test_the_first_apply_takes_over_the_stored_entries_and_changes_nothing(harness, configuration):
    configuration["producers"].append({"name": "*"})
    assert [(change.action, change.name) for change in await harness.apply(configuration)] == [("add", "*")]
    dropped = configuration["topics"].pop()
    assert [(change.action, change.name) for change in await harness.apply(configuration)] == [
        ("remove", dropped["name"])
    ]
