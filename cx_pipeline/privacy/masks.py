"""Finds addresses, card numbers and secrets in text, and puts `[name]` in their place."""

import ipaddress
import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from cx_pipeline.settings.rules import Rule


class Mask(NamedTuple):
    hint: str
    """A pattern that is quick to test. Text without a match is left alone, and so is JSON, unless escapes hide one."""
    replace: Callable[[pl.Series, pl.Series], pl.Series]
    """Takes texts, and the key that each one is the value of."""


_LETTERS = r"A-Za-z0-9\u00c0-\u052f"
_EMAIL = (
    rf"(\\[nrt])?[{_LETTERS}._%+-]+(?:'[{_LETTERS}._%+-]+)?(?:@|%40|%2540|\\u0040)(?:[{_LETTERS}-]+\.)+[A-Za-z]{{2,}}"
)

_SECRET_NAME = (
    "(?i-u:pass(?:word|wd|phrase)|secret|(?:api|secret|private|secret[_-]?access)[_-]?key"
    "|(?:access|refresh|id|auth|session|api|private|security)[_-]?token)"
)
_SECRET_KEY = rf"(?:{_SECRET_NAME}|(?i-u:authorization|cookie))"
_ASSIGNED = rf"""{_SECRET_NAME}\\*["']?[ \t]*(?:=>|[=:]|%3[dD])[ \t]*"""
_TOKEN = "[A-Za-z0-9._~+/=%-]"
_SECRETS = (
    # A word such as "authentication" is no token.
    rf"((?i-u:bearer)(?: |%20|\+)+)(?:[A-Za-z]*[0-9_~+/=%]{_TOKEN}*|[A-Za-z]+[.-][A-Za-z0-9]{_TOKEN}*|[A-Za-z]{{16,}})",
    rf"""((?i-u:authorization[\\"':= ]+basic) +){_TOKEN}+""",
    r"()eyJ[A-Za-z0-9_-]{5,}(?:\.[A-Za-z0-9_-]*){2,4}",
    r"()(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"()(?:gh[pousr]_[A-Za-z0-9]{36}|xox[abprs]-[A-Za-z0-9-]{10,}|[sr]k_live_[A-Za-z0-9]{16,})",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-\[][^-]*",
    rf'({_ASSIGNED}")(?:[^"\\]|\\.)+',
    rf'({_ASSIGNED}\\+")(?:[^"\\]|\\[^"])+',
    rf"({_ASSIGNED}')[^']+",
    rf"""({_ASSIGNED}|[?&](?i-u:token|sig|x-amz-signature)=|;(?i-u:pwd)=)[^\s"'\\\[{{&>][^\s"&]*""",
)
# A port is no password, so one that starts with a digit cannot hold a slash or the like.
_URL_PASSWORD = r'(://[^\s/:"\\\[]*:)(?:[^\s/?#"\\]+|[^\s0-9/"\\][^\s@"\\]*)@'

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|0?[0-9]?[0-9])"
_IPV4 = rf"(^|%[0-9A-Fa-f]{{2}}|[^0-9.]|[^0-9]\.){_OCTET}(?:\.{_OCTET}){{3}}(?:(?-u:\b)|([A-Za-z_]))"
_IPV6_HINT = "[0-9A-Fa-f]::|::[0-9A-Fa-f]|(?:[0-9A-Fa-f]{1,4}:){7}"
_IPV6 = re.compile(r"(?<![0-9A-Za-z])(?:[0-9A-Fa-f]{1,4}|(?=::))(?::[0-9A-Fa-f]{0,4}){2,7}(?![0-9A-Za-z])")

_CARD_DIGITS = "[2-6][0-9]{3}(?:[0-9]{9,12}|[ -][0-9]{6}[ -][0-9]{4,5}|(?:[ -][0-9]{4}){3}(?:[ -][0-9]{3})?)"
_CARD_HINT = rf"(?:^|[^0-9A-Za-z]|\\[nrt]|%[0-9A-Fa-f]{{2}}){_CARD_DIGITS}(?:$|[^0-9A-Za-z])"
_CARD_START = re.compile(r"(?:(?<![0-9A-Za-z])(?<![0-9]\.)|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))[2-6][0-9]{3}")
_CARD_SHAPES = [
    re.compile(rf"{shape}(?![0-9A-Za-z]|\.0*[1-9])")
    for shape in (r"\d{4}([ -])(?:\d{4}\1){3}\d{3}", r"\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5})", r"\d{13,16}")
]
_ISSUED = re.compile(r"4\d{12}|3[0689]\d{12}|3[47]\d{13}|(?:2[2-7]|35|4\d|5[0-8]|6\d)\d{14}|[456]\d{18}")
_TRACING_KEY = "(?i-u:(?:trace|span|parent)[_.-]?id)$"


def _emails(texts: pl.Series, _: pl.Series) -> pl.Series:
    return texts.str.replace_all(_EMAIL, "${1}[email]")


def _secrets(texts: pl.Series, keys: pl.Series) -> pl.Series:
    masked = texts.str.replace_all(_URL_PASSWORD, "${1}[secret]@")
    for pattern in _SECRETS:
        masked = masked.str.replace_all(pattern, "${1}[secret]")
    return masked.scatter((names_a_secret(keys) & (texts != "")).arg_true(), "[secret]")


def names_a_secret(keys: pl.Series) -> pl.Series:
    return keys.str.contains(f"{_SECRET_KEY}$")


def _ips(texts: pl.Series, _: pl.Series) -> pl.Series:
    masked = texts.str.replace_all(_IPV4, "${1}[ip]${2}")
    return _changed_where(masked.str.contains(_IPV6_HINT), masked, lambda text: _IPV6.sub(_ipv6, text))


def _ipv6(match: re.Match[str]) -> str:
    address = match[0] if match[0].endswith("::") else match[0].removesuffix(":")
    try:
        ipaddress.IPv6Address(address)
    except ValueError:
        return match[0]
    # With no digit, it is rather a name such as `Face::add`.
    return "[ip]" + match[0][len(address) :] if any(map(str.isdigit, address)) else match[0]


def _cards(texts: pl.Series, keys: pl.Series) -> pl.Series:
    return _changed_where(texts.str.contains(_CARD_HINT) & ~keys.str.contains(_TRACING_KEY), texts, _without_cards)


def _without_cards(text: str) -> str:
    parts, done = list[str](), 0
    for start in map(re.Match.start, _CARD_START.finditer(text)):
        matches = (shape.match(text, start) for shape in _CARD_SHAPES if start >= done)
        if card := next((match for match in matches if match and _is_card(re.sub("[ -]", "", match[0]))), None):
            parts += text[done:start], "[card]"
            done = card.end()
    return "".join([*parts, text[done:]])


def _is_card(digits: str) -> bool:
    """It has an issuer's prefix and length, and the right Luhn digit."""
    luhn = sum(sum(divmod(int(digit) << place % 2, 10)) for place, digit in enumerate(reversed(digits)))
    return luhn % 10 == 0 and _ISSUED.fullmatch(digits) is not None


def _changed_where(is_wanted: pl.Series, texts: pl.Series, change: Callable[[str], str]) -> pl.Series:
    places = is_wanted.arg_true()
    return texts.clone().scatter(places, list(map(change, texts[places]))) if len(places) else texts


BUILT_IN = {
    "secret": Mask("|".join([*_SECRETS, _URL_PASSWORD, rf'{_SECRET_KEY}\\*"\s*[:,]']), _secrets),
    "email": Mask(r"@|%40|%2540|\\u0040", _emails),
    "card": Mask(_CARD_HINT, _cards),
    "ip": Mask(rf"[0-9]\.[0-9]+\.[0-9]+\.[0-9]|{_IPV6_HINT}", _ips),
}


def mask_of(rule: Rule) -> Mask:
    if rule.name in BUILT_IN:
        return BUILT_IN[rule.name]
    # In JSON, a string starts and ends elsewhere than the text, and has escapes.
    hidden = '"' if re.search(r"(?<!\[)\^|\$|\\[Az]", rule.text) else r"\\"
    return Mask(f"(?:{rule.text})|{hidden}", lambda texts, _: texts.str.replace_all(rule.text, f"[{rule.name}]"))


_FOR_DISPLAY = BUILT_IN["secret"], BUILT_IN["card"]


def for_display(texts: pl.Series, key: str = "") -> pl.Series:
    """Without secrets and card numbers, whatever the settings say."""
    hint = "" if key and names_a_secret(pl.Series([key]))[0] else "|".join(mask.hint for mask in _FOR_DISPLAY)
    places = texts.str.contains(hint).arg_true()
    if places.is_empty():
        return texts
    some, keys = texts[places], pl.repeat(key, len(places), eager=True)
    for mask in _FOR_DISPLAY:
        some = mask.replace(some, keys)
    return texts.clone().scatter(places, some)


def displayed(text: str) -> str:
    return str(for_display(pl.Series([text.encode(errors="backslashreplace").decode()]))[0])
