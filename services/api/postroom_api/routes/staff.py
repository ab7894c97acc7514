"""Routes for the roles and the console sessions of staff."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from postroom_api.dependencies import Authenticated, needs
from postroom_api.parameters import Page, StrictModel, Text
from postroom_core.access.staff.roles import ConsoleRole
from postroom_core.admin import staff
from postroom_core.admin.staff import StaffSession

router = APIRouter(prefix="/staff", tags=["access"])


class SignOutOrder(StrictModel):
    person: Text = Field(description="A session's `name` or `subject`.")


class SignedOut(BaseModel, frozen=True):
    sessions: int


@router.get("/roles", dependencies=needs(staff.list_roles))
async def list_console_roles(request: Authenticated) -> Page[ConsoleRole]:
    """List what each group may do in the console. The configuration file changes them."""
    return Page(items=await request.run(staff.list_roles))


@router.get("/sessions", dependencies=needs(staff.list_sessions))
async def list_staff_sessions(request: Authenticated) -> Page[StaffSession]:
    return Page(items=await request.run(staff.list_sessions))


@router.post("/sign-out", dependencies=needs(staff.sign_out))
async def sign_staff_out(request: Authenticated, order: SignOutOrder) -> SignedOut:
    """End a person's sessions. If they sign in again, they get the rights of the groups that they are in by then."""
    return SignedOut(sessions=await request.run(staff.sign_out, order.person))
