"""The bucket's settings and errors. They are apart from `bucket`, which is slow to import."""

from typing import Annotated

from pydantic import Field

from postroom.errors import PostroomError
from postroom_core.runtime.settings import Settings, url_with_scheme


class StorageAwayError(PostroomError):
    """The bucket cannot be used now. Try again later."""


class StorageRefusedError(StorageAwayError):
    """The bucket refused a request, and it is not known whether it would refuse those for other objects too."""


class AttachmentMissingError(PostroomError):
    """The bucket works, but does not return this object. Waiting would not bring it back."""


BucketName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{3,255}$")]
KeyPrefix = Annotated[str, Field(max_length=500)]
Region = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,63}$")]


class StorageSettings(Settings, frozen=True):
    s3_bucket: BucketName | None = None
    s3_prefix: KeyPrefix = "attachments/"
    s3_endpoint_url: Annotated[str, url_with_scheme("https", "http")] | None = None
    s3_region: Region | None = None
