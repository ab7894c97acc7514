"""Declares routes. Each names a permission, and none runs before the session and the form's token are checked."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from postroom_api.console.failures import MISTAKES, error_page, lines_of
from postroom_api.console.formats import sentence
from postroom_api.console.request import MAX_FORM_BYTES, ConsoleRequest, local_path
from postroom_api.console.sessions import caller_of_session
from postroom_core.access.callers import ForbiddenError, Permission
from postroom_core.admin.operation import Operation
from postroom_core.runtime.http_server import BodyLimit

MAX_SIGN_IN_BYTES = 16 * 1024

Handler = Callable[[ConsoleRequest], Awaitable[Response]]
Action = Callable[[ConsoleRequest], Awaitable[str | Response]]
H = TypeVar("H", bound=Handler)
A = TypeVar("A", bound=Action)


class Pages:
    def __init__(self) -> None:
        self.routes: list[Route] = []

    def get(self, path: str, needs: Permission | Operation[..., Any] | None) -> Callable[[H], H]:
        """`needs` is None only on the way to signing in."""
        return lambda handler: self._add("GET", path, needs, handler)

    def post(self, path: str, needs: Permission | Operation[..., Any] | None) -> Callable[[H], H]:
        return lambda handler: self._add("POST", path, needs, handler)

    def action(self, path: str, needs: Permission | Operation[..., Any], *, back: str) -> Callable[[A], A]:
        """A button. What it returns, or why it failed, is shown on the page that its form names, else on `back`."""

        def register(act: A) -> A:
            async def handler(visit: ConsoleRequest) -> Response:
                parts = {name: quote(str(value), safe="") for name, value in visit.request.path_params.items()}
                url = local_path(visit.field("back"), back.format_map(parts))
                try:
                    done = await act(visit)
                except ForbiddenError:
                    raise
                except MISTAKES as mistake:
                    return visit.redirect(url, " ".join(map(sentence, lines_of(mistake))), "bad")
                return visit.redirect(url, done) if isinstance(done, str) else done

            self._add("POST", path, needs, handler)
            return act

        return register

    def _add(self, method: str, path: str, needs: Permission | Operation[..., Any] | None, handler: H) -> H:
        async def endpoint(request: Request) -> Response:
            visit = ConsoleRequest(request)
            try:
                return await _answer(visit, needs, handler)
            except Exception as error:
                return error_page(visit, error)
            finally:
                await visit.form.close()

        limit = Middleware(BodyLimit, MAX_FORM_BYTES if needs else MAX_SIGN_IN_BYTES)
        self.routes.append(Route(path, endpoint, methods=[method], middleware=[limit]))
        return handler


async def _answer(visit: ConsoleRequest, needs: Permission | Operation[..., Any] | None, handler: Handler) -> Response:
    request = visit.request
    if needs:
        async with visit.database.autocommit() as connection:
            visit.signed_in = await caller_of_session(connection, visit.token)
        if visit.signed_in is None:
            wanted = visit.here if request.method == "GET" and visit.here != "/" else None
            return visit.redirect("/sign-in" + (f"?{urlencode({'next': wanted})}" if wanted else ""))
        visit.caller.require(needs) if isinstance(needs, Permission) else needs.check(visit.caller)
    if request.method == "POST":
        await visit.read_form()
    given = (*request.path_params.values(), *request.query_params.values(), *visit.form.values())
    if any("\0" in str(value) for value in given):
        raise HTTPException(400, "text cannot hold a NUL character")
    return await handler(visit)
