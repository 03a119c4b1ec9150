import base64
import json

import pytest

from batchyard.cloud.services.whoami import name_in_token


def token(**claims):
    return f"head.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (token(upn="zoë@example.com", appid="cli"), "zoë@example.com"),
        (token(unique_name="live.com#guest@example.com", appid="cli"), "live.com#guest@example.com"),
        (token(appid="1234"), "1234"),
        (token(), None),
        ("opaque", None),
        ("not.a.token", None),
    ],
)
def test_a_person_is_named_by_their_sign_in_and_an_application_by_its_id(text, name):
    assert name_in_token(text) == name
