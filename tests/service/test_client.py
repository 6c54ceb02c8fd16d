import pytest

from packhouse.client import Client


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("models.invalid", "https://models.invalid"),
        ("models.invalid:8400/v1/", "http://models.invalid:8400"),
        ("http://models.invalid", "http://models.invalid"),
        ("localhost", "http://localhost"),
    ],
)
def test_a_bare_name_is_reached_over_tls(typed, url):
    with Client(typed) as client:
        assert client.url == url
