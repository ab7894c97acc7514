import uuid

import pytest
from moto.s3.exceptions import S3AccessDeniedError


class Bucket:
    def __init__(self, s3):
        self.s3 = s3
        self.name = uuid.uuid4().hex
        self.create()

    def create(self):
        self.s3.create_bucket(Bucket=self.name)

    def objects(self):
        keys = [found["Key"] for found in self.s3.list_objects_v2(Bucket=self.name).get("Contents", [])]
        return {key: self.s3.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}

    def remove(self, key):
        self.s3.delete_object(Bucket=self.name, Key=key)


@pytest.fixture
def bucket(s3, environ):
    """Ask for it before `harness`, which reads the settings."""
    bucket = Bucket(s3)
    environ.update(POSTROOM_S3_BUCKET=bucket.name, POSTROOM_S3_ENDPOINT_URL=s3.meta.endpoint_url)
    return bucket


@pytest.fixture
def without_list_permission(monkeypatch):
    """Amazon then answers AccessDenied for a missing object, which moto does not do by itself."""
    monkeypatch.setattr("moto.s3.responses.MissingKey", lambda key: S3AccessDeniedError())
