"""The two answers behind a live preview: what is wrong with a form, and the mail that it makes."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.responses import HTMLResponse, Response

from postroom.errors import NotFoundError
from postroom_api.console.failures import MISTAKES, lines_of
from postroom_api.console.renderer import PREVIEW_POLICY, TEMPLATES
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.templates.design import Rendered
from postroom_core.templates.language.syntax import Problem

_SCHEME_QUERY = re.compile(r"\(\s*prefers-color-scheme\s*:\s*(light|dark)\s*\)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Trial:
    problems: list[Problem]
    rendered: Rendered | None = None


def add_preview(pages: Pages, path: str, try_form: Callable[[ConsoleRequest], Awaitable[Trial]]) -> None:
    async def trial_of(visit: ConsoleRequest) -> Trial:
        try:
            return await try_form(visit)
        except NotFoundError:
            raise
        except MISTAKES as mistake:
            return Trial([Problem("", None, line) for line in lines_of(mistake)])

    @pages.post(f"{path}/check", Permission.VIEW)
    async def check(visit: ConsoleRequest) -> Response:
        return visit.render("verdict.html", trial=await trial_of(visit))

    @pages.post(f"{path}/preview", Permission.VIEW)
    async def preview(visit: ConsoleRequest) -> Response:
        scheme = "dark" if visit.field("scheme") == "dark" else "light"
        page = _frame(await trial_of(visit), scheme, as_text=visit.field("view") == "text")
        return HTMLResponse(page, headers={"Content-Security-Policy": PREVIEW_POLICY})


def _frame(trial: Trial, scheme: str, *, as_text: bool) -> str:
    mail = trial.rendered
    if mail and mail.html and not as_text:
        # Not every browser lets a page choose its frame's scheme, so the mail's own queries are answered here.
        return _SCHEME_QUERY.sub(lambda query: f"({'min' if query[1].lower() == scheme else 'max'}-width:0)", mail.html)
    words = mail.text if mail else "\n".join(str(problem).removeprefix(": ") for problem in trial.problems)
    return TEMPLATES.get_template("frame.html").render(words=words, scheme=scheme)
