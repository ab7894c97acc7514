"""A client for S3-compatible storage. It is imported only when a bucket is set, because aioboto3 is slow to load."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import aioboto3
from aiobotocore.config import AioConfig
from aiohttp import ClientError as HttpError
from botocore.exceptions import BotoCoreError, ClientError

from postroom_core.attachments.settings import (
    AttachmentMissingError,
    StorageAwayError,
    StorageRefusedError,
    StorageSettings,
)
from postroom_core.runtime.aws_session import VerifyingSession

_CONNECTIONS = 10
_CONNECT_SECONDS = 3
_REQUEST_SECONDS = 30


class Bucket:
    def __init__(
        self, settings: StorageSettings, keys: Mapping[str, str] | None = None, noun: str = "attachment storage"
    ) -> None:
        """Without `keys`, credentials come from where the AWS SDK usually looks. `noun` names the bucket in errors."""
        self._settings = settings
        self._keys = keys or {}
        self._noun = noun
        self._resources = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._free_connections = asyncio.Semaphore(_CONNECTIONS)
        self._client: Any = None
        self._last_read: str | None = None

    async def _open(self) -> Any:
        async with self._opening:
            if self._client is None:
                config = AioConfig(
                    http_session_cls=VerifyingSession,
                    connect_timeout=_CONNECT_SECONDS,
                    max_pool_connections=_CONNECTIONS,
                    retries={"total_max_attempts": 1},
                    # Other vendors' stores refuse AWS's newer checksums, and the encryption already notices damage.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                client = aioboto3.Session(**self._keys).client(
                    "s3",
                    endpoint_url=self._settings.s3_endpoint_url,
                    region_name=self._settings.s3_region,
                    config=config,
                )
                self._client = await self._resources.enter_async_context(client)
            return self._client

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[Any]:
        try:
            async with self._free_connections, asyncio.timeout(_REQUEST_SECONDS):
                yield await self._open()
        except ClientError as error:
            if (code := error.response["Error"].get("Code")) == "NoSuchKey":
                raise AttachmentMissingError("an attachment is missing from the bucket") from None
            refused = error.response["ResponseMetadata"]["HTTPStatusCode"] < 500
            raise (StorageRefusedError if refused else StorageAwayError)(f"{self._noun} answered {code}") from None
        except (BotoCoreError, HttpError, OSError) as error:
            raise StorageAwayError(f"{self._noun} cannot be used ({type(error).__name__})") from None

    async def put(self, key: str, sealed: bytes) -> None:
        async with self._request() as client:
            await client.put_object(Bucket=self._settings.s3_bucket, Key=key, Body=sealed)

    async def get(self, key: str) -> bytes:
        try:
            sealed = await self._read(key)
        except StorageRefusedError as error:
            # Without s3:ListBucket, a missing object gets the same AccessDenied as a revoked permission does.
            if await self._can_read_another_object():
                raise AttachmentMissingError(f"{error} for one attachment, which may be missing") from None
            raise
        self._last_read = key
        return sealed

    async def _can_read_another_object(self) -> bool:
        if self._last_read:
            with suppress(StorageAwayError, AttachmentMissingError):
                await self._read(self._last_read, Range="bytes=0-0")
                return True
        return False

    async def _read(self, key: str, **options: str) -> bytes:
        async with self.open(key, **options) as (_, body):
            return bytes(await body.read())

    @asynccontextmanager
    async def open(self, key: str, **options: str) -> AsyncIterator[tuple[Mapping[str, str], Any]]:
        """Yields an object's metadata and its body, which is not read yet."""
        async with self._request() as client:
            found = await client.get_object(Bucket=self._settings.s3_bucket, Key=key, **options)
            async with found["Body"]:
                yield found["Metadata"], found["Body"]

    async def delete(self, key: str) -> None:
        """Succeeds when there is no such object."""
        # Amazon answers with a success in that case, but some other stores answer with an error.
        with suppress(AttachmentMissingError):
            async with self._request() as client:
                await client.delete_object(Bucket=self._settings.s3_bucket, Key=key)

    async def close(self) -> None:
        await self._resources.aclose()
        self._client = None
