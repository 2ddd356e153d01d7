import time

import pytest
import requests

from cuwheels.publish.github_api import _pause_after


def answer(status, text="", **headers):
    response = requests.Response()
    response.status_code = status
    response._content = text.encode()
    response.headers.update({name.replace("_", "-"): value for name, value in headers.items()})
    return response


@pytest.mark.parametrize(
    ("response", "pause"),
    [
        (answer(403, Retry_After="7"), 7),
        (answer(403, X_RateLimit_Remaining="0", X_RateLimit_Reset="130"), 31),
        (answer(429, "You have exceeded a secondary rate limit."), 60),
        (answer(429), 60),
        (answer(403, "You have triggered an abuse detection mechanism."), 60),
        (answer(502), 1),
        (answer(403, "Resource not accessible", X_RateLimit_Remaining="12"), None),
        (answer(404, X_RateLimit_Remaining="0"), None),
    ],
)
def test_only_a_rate_limit_or_a_server_error_is_waited_out(monkeypatch, response, pause):
    monkeypatch.setattr(time, "time", lambda: 100)
    assert _pause_after(response) == pause
