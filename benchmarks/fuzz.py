"""Feeds mutated input to the template compiler, to intake and to the webhook parsers. Any crash is a finding."""

import argparse
import asyncio
import json
import sys
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import yaml
from pydantic import ValidationError

from benchmarks.installation import installation
from benchmarks.servers import servers
from postroom_cli.configuration_file import read_configuration
from postroom_cli.operator import local_caller
from postroom_core.admin.apply import apply_configuration
from postroom_core.email.intake import EmailHandler
from postroom_core.intake.command import receive
from postroom_core.intake.intake import Intake
from postroom_core.notifications.intake import NotificationHandler
from postroom_core.templates.models import Template, TemplateContext, TemplateSource
from postroom_core.templates.review import review
from postroom_inbox_processor.entry import Entry, read_reports
from tests.services.inbox_processor.test_parsers import EVENTS
from tests.support.hooks import VENDORS, About

EXAMPLE = Path(__file__).parents[1] / "examples/postroom.yaml"
TEMPLATES = yaml.safe_load(EXAMPLE.read_text())["templates"]
SLOW_SECONDS = 2

_SYNTAX = r"""{{ }} {{#if {{#each {{else}} {{/if}} {{/each}} {{name}} {{this}} {{url}} | \{{ < > </ <!-- --> <![CDATA[
    " ' ` ``` [ ]( ) {.button} ![ * _ # &#x &amp; = =?utf-8?q? @ , ; : % \ / .. - 0
    <a href=" <style> <mj-raw> <mj-text> http://"""
PIECES = [*_SYNTAX.split(), " ", "\n", "\r", "\n\n", "\t", "\0", "\ud83d", "\u2028", "\ufdd0", "ß", "İ", "𝒳", "٣", "²"]
VALUES = [
    *(None, True, 0, -1, 2**31, 2**63, 10**99, 1e308, 1e-300, float("nan"), "", " ", [], {}, [[]], [None], {"": ""}),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "9" * 5000, "a@b", '"a b"@example.com', "é@é.example"),
]


def mutate_text(random, text):
    for _ in range(random.choice([1, 1, 2, 5])):
        start = random.randint(0, len(text))
        end = start + random.choice([0, 0, 1, 5, 40])
        piece = random.choice([*PIECES, "", text[random.randint(0, len(text)) :][:60]])
        text = text[:start] + piece * random.choice([1, 1, 1, 1, 2, 300]) + text[end:]
    return text


def mutate(random, value):
    if isinstance(value, dict) and value and random.random() < 0.95:
        name = random.choice(list(value))
        return value | {name: mutate(random, value[name])}
    if isinstance(value, list) and value and random.random() < 0.9:
        return [*value[:-1], mutate(random, value[-1])]
    return mutate_text(random, value) if isinstance(value, str) and random.random() < 0.8 else random.choice(VALUES)


def as_body(random, value):
    text = json.dumps(mutate(random, value), default=str)
    return (mutate_text(random, text) if random.random() < 0.1 else text).encode(errors="surrogatepass")


async def templates(random, _):
    entry = random.choice(TEMPLATES)
    source = entry.get("body") or (EXAMPLE.parent / entry["body_file"]).read_text()
    fields = {name: entry[name] for name in ("subject", "variables", "sample")}
    fields |= {"kind": random.choice([entry.get("kind", "markdown"), "html"]), "body": mutate_text(random, source)}
    yield (fields := mutate(random, fields) if random.random() < 0.3 else fields)
    try:
        content = TemplateSource.model_validate(fields)
    except ValidationError:
        return
    review(Template(name="fuzzed"), content, TemplateContext({}, {}))


async def commands(random, intakes):
    entry = random.choice(TEMPLATES)
    common = {"idempotency_key": str(random.random()), "linked_record": {"table": "orders", "id": 17}, "source": "a"}
    common |= {"send_after": "2027-03-14T09:00:00+05:30", "expires_at": "2028-01-01T00:00:00Z"}
    to = {"to": "Pat <pat@example.com>", "reply_to": [{"name": "Kim", "address": "kim@example.com"}], "locale": "fr-CA"}
    file = {"filename": "a.png", "content_type": "image/png", "content": "aGk=", "content_id": "logo"}
    words = {"subject": "Hello", "markdown": "# Hi [a](https://example.com)", "html": "<p>Hi <a href='x'>a</a></p>"}
    user = {"user_id": "pat", "email": "pat@example.com", "time_zone": "Europe/Paris", "roles": ["a"], "locale": "fr"}
    kind, command = random.choice(
        [
            ("email", to | {"template": entry["name"], "variables": entry["sample"]}),
            ("email", to | words | {"attachments": [file], "headers": {"X-Order": "17"}, "from": "hello@example.com"}),
            ("notification", {"topic": "news", "recipients": ["role:a", user], "title": "Hi", "payload": {"a": 1}}),
        ]
    )
    yield (body := as_body(random, common | command))
    await intakes[kind].take_in(receive(body, "fuzz").commands)


async def webhooks(random, _):
    kind, name = random.choice(EVENTS)
    vendor = VENDORS[kind]
    event = vendor.event(vendor.__new__(vendor), name, About())
    if random.random() < 0.3:
        event = mutate(random, event)
    wrapped = {"ses": {"Type": "Notification", "Message": as_body(random, event).decode(errors="replace")}}
    yield (body := as_body(random, (wrapped | {"mailgun": {"event-data": event}}).get(kind, event)))
    for report in read_reports(Entry(1, kind, kind, datetime.now(UTC), False, body)):
        assert "\\x00" not in repr(report).replace("\\\\", "") and repr(report).encode()


async def fuzz(target, intakes, seed, seconds):
    """A target yields its input, then tries it."""
    random, findings, count, deadline = Random(seed), {}, 0, time.monotonic() + seconds
    while (started := time.monotonic()) < deadline:
        count += 1
        try:
            async for given in target(random, intakes):  # noqa: B007
                pass
            assert time.monotonic() - started < SLOW_SECONDS, "slow"
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            findings.setdefault(f"{type(error).__name__} at {place.filename}:{place.lineno}", given)
    print(f"{target.__name__}: {count:,} inputs, {len(findings)} findings", flush=True)
    for finding, given in findings.items():
        print(f"  {finding}\n    {given!a}")
    return findings


async def run(running, options):
    async with installation(*running, POSTROOM_PUBLIC_URL="https://mail.example.com") as installed:
        runtime = installed.runtime
        await apply_configuration(runtime, local_caller(), read_configuration(EXAMPLE), EXAMPLE.parent)
        await installed.configure(topics=[{"name": "news", "default_channels": ["in_app", "email"]}])
        intakes = {kind.name: Intake(runtime, kind(runtime)) for kind in (EmailHandler, NotificationHandler)}
        return [await fuzz(one, intakes, options.seed, options.seconds) for one in (templates, commands, webhooks)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="for each of the three")
    parser.add_argument("--seed", type=int, default=1)
    with servers() as running:
        sys.exit(any(asyncio.run(run(running, parser.parse_args()))))
