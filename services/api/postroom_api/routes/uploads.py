"""The route that stores a file for later commands to name. Like sending, this is not an operator's action."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from postroom.commands import MAX_FILE_BYTES, Name
from postroom.results import Upload
from postroom_api.commands import FromSender
from postroom_core.attachments.uploads import store_upload

router = APIRouter(prefix="/uploads", tags=["emails"])

_FILE = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


@router.post("", status_code=201, openapi_extra={"requestBody": _FILE})
async def upload_file(
    request: FromSender,
    producer: Annotated[Name | None, Query(description="The producer that will name it, if not this key.")] = None,
) -> Upload:
    """The body is the file itself, and not a form. Name the result's `id` as an attachment's `upload`."""
    if request.http.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(400, "send the file itself as the body, as `curl --data-binary @FILE` does, and not a form")
    tenant = None if request.caller.tenants is None else request.caller.tenant
    too_large = HTTPException(413, f"a file may hold at most {MAX_FILE_BYTES:,} bytes")
    if int(request.http.headers.get("content-length", 0)) > MAX_FILE_BYTES:
        raise too_large
    if len(content := await request.body()) > MAX_FILE_BYTES:
        raise too_large
    backend, owner = request.backend, request.caller.name
    return await store_upload(backend.runtime, backend.attachments, content, owner, producer or owner, tenant)
