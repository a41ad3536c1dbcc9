import polars as pl
import pytest

from cx_pipeline.privacy.masks import BUILT_IN, displayed
from cx_pipeline_tests.support.archives import event

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"


def masked(name, text, key=""):
    mask, texts = BUILT_IN[name], pl.Series([text])
    result = mask.replace(texts, pl.Series([key]))
    assert (mask.replace(result, pl.Series([key])) == result).all(), "masking twice must change nothing"
    assert key or result[0] == text or texts.str.contains(mask.hint)[0], "the hint must find it"
    return result[0]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("email", "to <Ann.O'Neil+x@mail.example.co.uk>, josé@exämple.de.", "to <[email]>, [email]."),
        ("email", r"to\nann@example.com ?m=ann%40example.com ann\u0040example.com", r"to\n[email] ?m=[email] [email]"),
        ("card", "4111111111111111,4111 1111 1111 1111;5500-0000-0000-0004", "[card],[card];[card]"),
        ("card", "amex 3782 822463 10005 card_378282246310005.", "amex [card] card_[card]."),
        ("card", "in 2024 4111 1111 1111 1111 123", "in 2024 [card] 123"),
        ("card", r"a\n4111111111111111 n%3D4111111111111111", r"a\n[card] n%3D[card]"),
        ("ip", "10.1.2.3:80,192.168.0.1 x_1.1.1.1_y to 8.8.8.8.", "[ip]:80,[ip] x_[ip]_y to [ip]."),
        ("ip", "[2001:db8::1]:443 ::1 fe80:0:0:0:1:2:3:4: ::ffff:1.2.3.4", "[[ip]]:443 [ip] [ip]: ::ffff:[ip]"),
        ("secret", "Authorization: Bearer abc.DEF-123_x= ok", "Authorization: Bearer [secret] ok"),
        ("secret", "authorization: Basic dXNlcjpwdw==", "authorization: Basic [secret]"),
        ("secret", f"t={JWT}; AKIAIOSFODNN7EXAMPLE", "t=[secret]; [secret]"),
        (
            "secret",
            "postgres://app:p@ss@db:5432/x redis://:a/b@h",
            "postgres://app:[secret]@db:5432/x redis://:[secret]@h",
        ),
        (
            "secret",
            "?user=a&password=hun,ter2&x=1 DB_PASSWORD: s3",
            "?user=a&password=[secret]&x=1 DB_PASSWORD: [secret]",
        ),
        ("secret", r'password="a \"b" x', 'password="[secret]" x'),
        ("secret", r"{\"apiKey\": \"a b\"} {'passwd': 'c d'}", r"{\"apiKey\": \"[secret]\"} {'passwd': '[secret]'}"),
        ("secret", "aws_secret_access_key = wJalr/K7+x", "aws_secret_access_key = [secret]"),
        ("secret", "-----BEGIN RSA PRIVATE KEY-----\nMII\n-----END", "-----BEGIN RSA PRIVATE KEY-----[secret]-----END"),
    ],
)
def test_what_is_masked(name, text, expected):
    assert masked(name, text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111112 0.4111111111111111 4111111111111111.5 a4111111111111111f",
        "1774684800004 1774684800000006 1774684800000000005 4111111111111111110",
        "41111111-1111-1111-1111-111111111111 4bf92f3577b34da6a3ce929d0e0e4736",
        "image@sha256:abc lodash@4.17.21 @timestamp",
        "12:30:45 aa:bb:cc:dd:ee:ff Face::add 1.2.3 999.1.1.1",
        "Bearer authentication failed. Failed password for root. No bearer token.",
        "http://host:8080/a@b https://host:443?to=a@b secretName=tls nextToken=5",
    ],
)
def test_what_is_left_alone(text):
    assert [masked(name, text) for name in BUILT_IN] == [text] * len(BUILT_IN)


def test_a_key_says_what_its_value_is():
    assert masked("secret", "hunter2", "db_Password") == "[secret]"
    assert masked("card", "4111111111111111", "spanId") == "4111111111111111"


def test_display_keeps_addresses():
    assert displayed("ann@example.com password=x 4111111111111111") == "ann@example.com password=[secret] [card]"


def test_crawl_finds_no_secret_in_an_empty_list(site, cli):
    site.put("a", [event({"Authorization": [], "password": "hunter2"})])
    assert "The mask secret finds something in data.password." in cli("crawl", site.source.url).out
