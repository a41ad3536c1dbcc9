"""What is left of a message once its values are masked.

A template depends on its own message alone. So it is the same in every hour, and a late file changes no other.
"""

import polars as pl

from cx_pipeline.privacy.masks import for_display

# One mask for every kind of value: an id that happens to be all digits must not make a template of its own.
MASK = "<*>"

_LONGEST_TEMPLATE = 300
_LONGEST_BEFORE_CAUSE = 150
_LONGEST_MASKED = 2000

# Control characters stand for the mask and for a status, and follow a key whose value stays, until the last step.
_VALUE, _STATUS, _KEEP = "\x01", "\x02", "\x03"

_MESSAGE_KEYS = ("message", "msg", "@m", "Message")
_COLOUR = r"(?:\x1b|\\u001[bB]|\\x1[bB]|#033)\[[0-9;]*[A-Za-z]"
_FRAMES = r"\r?\n[ \t]+[^\n]*|\sat [\w$.<>/]+\([^()\n]*\)"
_LAST_CAUSE = r"(?s)^.*\s(Caused by: [^\n]*)"

_HTTP_STATUS = (
    r"(?i-u)(\b(?:http(?:/[0-9.]+)?|(?:http_?|response_?)?status(?:[ _]?code)?"
    r"""|code|error|returned|answered|respon(?:se|ded))(?: with| was| is| of)?[ :="'(\[]+)"""
    r"""(4[0-2][0-9]|431|451|499|50[0-9]|51[01]|52[0-6])($|[\s,;:"')\]}]|\.$|\. )"""
)

_IN_WORD = r"""[\x01!-~--=,;:()\[\]{}<>|"'`]"""
_WITH_DIGIT = rf"{_IN_WORD}*[0-9](?:{_IN_WORD}*[A-Za-z0-9%/])?"

_DAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)"
_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    "|(?:Nov|Dec)(?:ember)?)"
)
_UNIT = (
    "(?:[KMGTkmgt]i?[Bb]|B|bytes?|[nmu]?s|secs?|(?:milli)?seconds?|mins?|minutes?|hours?"
    "|[AP]M|UTC|GMT|[A-Z]{1,2}[SD]T|CET)"
)
_TELLING_KEY = "(?i-u:msg|message|err|error|exception|reason|cause|level|lvl|event|status|result|action|op|operation)"

_STEPS = (
    # What is a value by its shape: a URL, a path, an address, a host's or a file's name, a hash that has no digit.
    (rf"""[A-Za-z][A-Za-z+]*://[^\s"'<>)\]]*|\b[A-Za-z]:\\[^\s"',;)]*|\\\\{_IN_WORD}+""", _VALUE),
    (
        rf"""(^|[\s=:,(\[{{"'])(?:[.~]*/{_IN_WORD}+|{_IN_WORD}+(?:/{_IN_WORD}*){{2,}})(?:=[^\s"']*)?""",
        f"${{1}}{_VALUE}",
    ),
    (r"[A-Za-z._+\x01-]+@[A-Za-z\x01-]+(?:\.[A-Za-z-]+)*|(?-u:\b[a-f]{8,}(?:-[a-f]{4,})*\b)", _VALUE),
    (rf"(?i-u)(?:\b[a-f]{{2}}|{_VALUE})(?:::?(?:[a-f]{{1,4}}\b|{_VALUE})){{2,7}}", _VALUE),
    (rf"""{_VALUE}=[^\s"']*""", _VALUE),
    (r"""(^|[^\w.$-])[a-z_-]+(?:(?:\.[a-z_-]+){2,}|\.[a-z]{2,4})($|[^\w.(=-]|\.$|\. )""", f"${{1}}{_VALUE}${{2}}"),
    (rf"(?-u:\b){_DAY},? +(?:{_MONTH} +)?{_VALUE}|(?-u:\b){_MONTH},? +{_VALUE}", _VALUE),
    # What is a value by its place. The values of keys such as `msg` are the message itself.
    (rf"""((?-u:\b){_TELLING_KEY}"?)([=:])""", f"${{1}}{_KEEP}${{2}}"),
    (r"""([\w\]]=|":\s?)(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\s,;&(){}\[\]"'\x02]+(?:\{[^{}]*\})?)""", f"${{1}}{_VALUE}"),
    (r"""(^|[\s(\[])(?:'[^\s']+'|"[^\s"]+"|`[^\s`]+[`'])($|[^:\w\x03])""", f"${{1}}{_VALUE}${{2}}"),
    (
        r"((?i-u:\b(?:for|by|as|invalid|illegal|unknown) (?:user|account|tenant)|\buser(?:name)?:) +)[^\s,;:)]+",
        f"${{1}}{_VALUE}",
    ),
    (rf"( for )[^\s]+( from {_VALUE})", f"${{1}}{_VALUE}${{2}}"),
    # Values that follow each other are one, with their units. So are lists, however long.
    (rf"<?{_VALUE}(?: {_UNIT}(?-u:\b))?", _VALUE),
    (rf"{_VALUE}(?:[\s,;:|/.-]*(?:{_VALUE}|\({_VALUE}?\)|\[{_VALUE}\]))+", _VALUE),
    (r"\s{2,}|[\t\n\r]", " "),
)


def readable(messages: pl.Series) -> pl.Series:
    """Without colour codes. Of a message that is JSON text, the message inside it."""
    if len(places := messages.str.starts_with("{").arg_true()):
        texts = messages[places]
        inside = (pl.lit(texts).str.json_path_match(f'$["{key}"]') for key in _MESSAGE_KEYS)
        messages = messages.clone().scatter(places, pl.select(pl.coalesce(*inside, texts)).to_series())
    return messages.str.replace_all(_COLOUR, "")


def _gist(messages: pl.Series) -> pl.Series:
    """A stack trace is told by its first line and its root cause, not by its frames."""
    if (places := messages.str.contains(_FRAMES).arg_true()).is_empty():
        return messages.str.head(_LONGEST_MASKED)
    traces = messages[places].str.replace_all(_FRAMES, "")
    first = traces.str.replace(r"(?s)\n.*|\sCaused by: .*", "").str.head(_LONGEST_BEFORE_CAUSE)
    short = (first + " " + traces.str.extract(_LAST_CAUSE)).fill_null(traces)
    return messages.clone().scatter(places, short).str.head(_LONGEST_MASKED)


def templates(messages: pl.Series) -> pl.Series:
    """Digits go first, which leaves few distinct texts for the slower steps."""
    messages = _gist(messages)
    status = messages.str.extract(_HTTP_STATUS, 2)
    plain = messages.str.replace_all("[\x01-\x03]", "").str.replace(_HTTP_STATUS, f"${{1}}{_STATUS}${{3}}")
    plain = plain.str.replace_all(_WITH_DIGIT, _VALUE)
    masked = distinct = plain.drop_nulls().unique()
    for pattern, replacement in _STEPS:
        masked = masked.str.replace_all(pattern, replacement)
    masked = for_display(masked.str.replace_all(_KEEP, "")).str.replace_all(_VALUE, MASK).str.strip_chars()
    whole = pl.lit(plain.replace_strict(distinct, masked, return_dtype=pl.String))
    return pl.select(
        whole.str.replace(_STATUS, pl.lit(status.fill_null("")), literal=True).str.head(_LONGEST_TEMPLATE)
    ).to_series()
