import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from schema.generate import FOLDER, documents
from tests.support.harness import mail


def schema(name):
    return Draft202012Validator(json.loads((FOLDER / f"{name}.schema.json").read_text()))


def test_the_committed_documents_are_what_the_models_give():
    committed = {path.name: json.loads(path.read_text()) for path in FOLDER.glob("*.json")}
    assert committed == documents(), "run `make schemas`"


@pytest.mark.parametrize(
    ("fields", "valid"),
    [
        ({}, True),
        ({"to": [{"name": "Pat", "address": "pat@example.com"}], "from": "hello@example.com"}, True),
        ({"linked_record": {"table": "orders", "id": 17}, "send_after": "2027-03-14T09:00:00+05:30"}, True),
        ({"attachments": [{"filename": "a.txt", "content": "aGk="}]}, True),
        ({"subjct": "typo"}, False),
        ({"to": 17}, False),
        ({"category": "URGENT"}, False),
    ],
)
async def test_the_command_schema_agrees_with_intake(harness, fields, valid):
    result = await harness.submit(mail(**fields))
    assert (schema("email").is_valid(mail(**fields)), result.status == "QUEUED") == (valid, valid)
    schema("result").validate(result.model_dump(mode="json"))


def test_the_example_configuration_fits_its_schema():
    schema("configuration").validate(yaml.safe_load((Path(__file__).parents[2] / "examples/postroom.yaml").read_text()))
