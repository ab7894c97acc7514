"""Exports and erases a person, and reads the results."""

import email
import email.policy
import io
import json
from dataclasses import replace
from zipfile import ZipFile

from postroom_cli.operator import local_caller
from postroom_core.admin.erasure.erase import erase
from postroom_core.admin.export.export import export_person
from postroom_core.tenants.scope import as_tenants


class Unzipped:
    """`unzipped["users"]` is the list in data/users.json."""

    def __init__(self, data):
        with ZipFile(io.BytesIO(data)) as archive:
            self.files = {name: archive.read(name) for name in archive.namelist()}
            assert len(self.files) == len(archive.namelist())
        self.index = self.files["README.txt"].decode()
        self.mails = [
            email.message_from_bytes(content, policy=email.policy.default)
            for name, content in self.files.items()
            if name.startswith("mail/")
        ]
        self.text = (
            b"\n".join(name.encode() + content for name, content in self.files.items()).decode("latin-1").lower()
        )

    def __getitem__(self, name):
        return json.loads(self.files[f"data/{name}.json"])


def admin_of(tenants):
    return replace(local_caller(), bound_to=as_tenants(tenants))


async def exported(runtime, address, tenants=None):
    return Unzipped(b"".join([piece async for piece in await export_person(runtime, admin_of(tenants), address)]))


async def erase_as_foreseen(runtime, addresses, tenants=None):
    """Erases, and checks that a dry run gave the same report."""
    foreseen = await erase(runtime, admin_of(tenants), addresses, dry_run=True)
    erased = await erase(runtime, admin_of(tenants), addresses)
    assert foreseen.model_dump() == erased.model_dump() | {"dry_run": True}
    return erased
