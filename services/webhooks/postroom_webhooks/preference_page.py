"""What an unsubscribe link leads to. A GET changes nothing; a POST goes through the inbox."""

import secrets
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from postroom.choices import Category
from postroom.configuration import Snapshot
from postroom.email.addresses import mask_address
from postroom.feedback.inbox import CHOICE_KIND, RecipientChoice
from postroom.service.runtime import Runtime
from postroom.suppressions.blocklist import Blocklist
from postroom.suppressions.suppression import OPTIONAL_CATEGORIES, SuppressionReason
from postroom.suppressions.unsubscribe import Link, UnsubscribeLinks
from postroom.templates.brand import PLAIN_BRAND, Brand
from postroom.templates.rows import load_setting
from postroom_webhooks.inbox_writer import Arrival, InboxWriter

MAX_FORM_BYTES = 16_384
CHANGES_PER_MINUTE = 60


@dataclass(frozen=True, slots=True)
class Switch:
    category: Category
    on: bool
    blocked: bool
    """By a bounce, a complaint or an operator, which the recipient cannot lift."""


class PreferencePage:
    def __init__(self, runtime: Runtime, inbox: InboxWriter) -> None:
        self._database = runtime.database
        self._inbox = inbox
        self._links = UnsubscribeLinks(runtime)
        self._blocklist = Blocklist(runtime)
        self._setting = Snapshot(load_setting)
        self._pages = Environment(
            loader=PackageLoader("postroom_webhooks", "pages"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._minute = 0
        self._changes: Counter[str] = Counter()

    async def respond(self, request: Request) -> Response:
        link = await self._links.read(request.path_params["token"])
        if link is None:
            raise HTTPException(404)
        choice = None
        if request.method == "POST":
            choice = _choice(link, await _form(request))
            self._count_change(link)
            await self._inbox.store(
                Arrival(CHOICE_KIND, None, secrets.token_bytes(), choice.model_dump_json().encode())
            )
        async with self._database.autocommit() as connection:
            setting = await self._setting.current(connection)
            found = await self._blocklist.look_up(connection, [link.address])
        switches = {}
        for category in OPTIONAL_CATEGORIES:
            reason = found.reason(link.address, category)
            blocked = reason not in (None, SuppressionReason.UNSUBSCRIBE)
            # The choice just made is still on its way through the inbox.
            wanted = choice.subscribed if choice and choice.category is category else reason is None
            switches[category] = Switch(category, wanted and not blocked, blocked)
        return self._render(
            "preferences.html",
            200,
            setting.brands.get(link.brand or "") or setting.default_brand or PLAIN_BRAND,
            address=mask_address(link.address),
            subject=switches[choice.category if choice else link.category],
            switches=switches.values(),
            choice=choice,
            essential_blocked=found.reason(link.address, Category.TRANSACTIONAL) is not None,
        )

    def refuse(self, status: int, _reason: str) -> Response:
        return self._render("refusal.html", status, PLAIN_BRAND)

    def _count_change(self, link: Link) -> None:
        """A link needs no login, and each post is a row."""
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._changes = minute, Counter()
        self._changes[link.address] += 1
        if self._changes[link.address] > CHANGES_PER_MINUTE:
            raise HTTPException(429)

    def _render(self, page: str, status: int, brand: Brand, **values: Any) -> Response:
        nonce = secrets.token_urlsafe(16)
        headers = {
            "content-security-policy": f"default-src 'none'; style-src 'nonce-{nonce}'; img-src https: http: data:; "
            "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
            # The URL is the recipient's only credential: neither the logo's host nor a cache may get it.
            "referrer-policy": "no-referrer",
            "cache-control": "no-store",
            "x-content-type-options": "nosniff",
            "x-robots-tag": "noindex",
        }
        html = self._pages.get_template(page).render(values, brand=brand, nonce=nonce, status=status)
        return HTMLResponse(html, status, headers)


async def _form(request: Request) -> FormData:
    if len(await request.body()) > MAX_FORM_BYTES:
        raise HTTPException(413)
    try:
        return await request.form(max_files=0)
    except (HTTPException, ValueError):
        # Our own forms are well formed, so this is a mail program's one-click post, and it still counts.
        return FormData()


def _choice(link: Link, form: FormData) -> RecipientChoice:
    """Whatever is not one of the page's switches unsubscribes from the link's own category."""
    category = form.get("turn_on", form.get("turn_off", link.category))
    if category not in OPTIONAL_CATEGORIES:
        raise HTTPException(400)
    return RecipientChoice(
        address=link.address, category=Category(str(category)), subscribed="turn_on" in form, message_id=link.message_id
    )
