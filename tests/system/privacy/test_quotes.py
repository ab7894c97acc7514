from decimal import Decimal

import pytest

from postroom_core.notifications.classification import classify_quoting_fields
from postroom_core.templates.language.variables import Classification


@pytest.mark.parametrize(
    ("name", "payload", "text", "found"),
    [
        ("result", {"result": "Type 2 diabetes"}, "You have **type 2**\nDIABETES.", True),
        ("result", {"result": "Type 2 diabetes"}, "https://example.com/?q=type%202%20diabetes", True),
        ("result", {"result": "糖尿病"}, "検査の結果は糖尿病です", True),
        ("result", {"result": "HIV"}, "検査の結果はHIVです", True),
        ("result", {"result": Decimal("7.25")}, "It is 7.25 today", True),
        ("visits.ward", {"visits": [{"ward": "Oncology"}]}, "See you in oncology", True),
        ("patient", {"patient": {"names": ["Pat"]}}, "Hello Pat,", True),
        ("visits.ward", {"visits": [{"ward": "Oncology", "day": "Monday"}]}, "See you on Monday", False),
        ("name", {"name": "Pat"}, "A patient is waiting", False),
        ("result", {"result": "a"}, "You have a result", False),
        ("result", {}, "You have a result", False),
    ],
)
def test_text_that_repeats_a_classified_value_is_classified(name, payload, text, found):
    assert ("body" in classify_quoting_fields({name: Classification.PHI}, {"body": text}, payload)) == found
