"""The whole-line log formats that ship, and how well each fits sample lines."""

from dataclasses import dataclass
from functools import cache

import polars as pl

from cx_pipeline.grok.matcher import Grok


@dataclass(frozen=True, slots=True)
class LogFormat:
    classification: str
    """Glue's own word, where Glue knows the format."""
    pattern: str
    sign: str
    """A regular expression that each of its lines holds. It spares compiling and trying the pattern on other lines."""

    @property
    def grok(self) -> Grok:
        return _compiled(self.pattern)


_compiled = cache(Grok)

_HTTP_DATE, _ISO_DATE, _CLOCK = r"\[\d+/\w+/\d+:", r"\d-\d+-\d+[ T]\d", r"\d:\d\d:\d"

LOG_FORMATS = (
    LogFormat("combined_apache", "%{COMBINEDAPACHELOG}", _HTTP_DATE),
    LogFormat("nginx", "%{NGINXACCESS}", _HTTP_DATE),
    LogFormat("apache", "%{COMMONAPACHELOG}", _HTTP_DATE),
    LogFormat("apache_error", "%{HTTPD24_ERRORLOG}", r"^\s*\[\w+ \w+ \d"),
    LogFormat("apache_error", "%{HTTPD20_ERRORLOG}", r"^\s*\[\w+ \w+ \d"),
    LogFormat("nginx_error", "%{NGINXERROR}", r"\d#\d"),
    LogFormat("alb", "%{ALB_ACCESS_LOG}", rf'{_ISO_DATE}.*\d "'),
    LogFormat("elb", "%{ELB_ACCESS_LOG}", rf'{_ISO_DATE}.*\d "'),
    LogFormat("s3_access", "%{S3_ACCESS_LOG}", _HTTP_DATE),
    LogFormat("cloudfront", "%{CLOUDFRONT_ACCESS_LOG}", r"\d\t\d"),
    LogFormat("vpc_flow", "%{VPC_FLOW_LOG}", "OK|DATA"),
    LogFormat("postgres", "%{POSTGRESLOG}", rf"{_ISO_DATE}.*\[\d"),
    LogFormat("postgres", "%{RDS_POSTGRESLOG}", rf"{_ISO_DATE}.*\[\d"),
    LogFormat("haproxy_http", "%{HAPROXYHTTP}", _HTTP_DATE),
    LogFormat("haproxy_http", "%{HAPROXYHTTPBASE}", _HTTP_DATE),
    LogFormat("haproxy_tcp", "%{HAPROXYTCP}", _HTTP_DATE),
    LogFormat("squid", "%{SQUID3}", r"^\s*[\d.]+\s+-?\d"),
    LogFormat("ruby_logger", "%{RUBY_LOGGER}", r", \["),
    LogFormat("redismonlog", "%{REDISMONLOG}", r"\d \[\d"),
    LogFormat("redislog", "%{REDISLOG}%{GREEDYDATA:message}", _CLOCK),
    LogFormat("spring_boot", "%{SPRINGBOOTLOG}", " --- "),
    LogFormat("tomcat", "%{TOMCATLOG}", r" \| "),
    LogFormat("catalina", "%{CATALINA8_LOG}", _CLOCK),
    LogFormat("catalina", "%{CATALINALOG}", _CLOCK),
    # A single form comes first, since Athena needs other columns for each alternative.
    *(LogFormat("java", f"%{{JAVALOG{form}}}", r"^\s*\d.* \[") for form in ("_THREAD_FIRST", "_LEVEL_FIRST", "")),
    *(LogFormat("python", f"%{{PYTHONLOG{form}}}", r"^\w+:| - ") for form in ("_BASIC", "_TIMED", "")),
    LogFormat("syslog_rfc5424", "%{SYSLOG5424LINE}", r"^\s*<"),
    LogFormat("cron", "%{CRONLOG}", r": \("),
    LogFormat("level_log", "%{LEVELLOG}", _ISO_DATE),
    LogFormat("syslog", "%{SYSLOG3164LINE}", rf"{_CLOCK}|{_ISO_DATE}"),
)
"""The more particular of two formats that fit the same lines comes first."""


@dataclass(frozen=True, slots=True)
class Suggestion:
    format: LogFormat
    match_rate: float
    """The share of lines that begin with the format."""
    coverage: float
    """The share of those lines' text that the pattern accounts for."""


def suggest(lines: pl.Series) -> list[Suggestion]:
    """The formats that fit any line, best first."""
    suggestions = []
    signs = {sign for sign in {one.sign for one in LOG_FORMATS} if lines.str.contains(sign).any()}
    for log_format in (one for one in LOG_FORMATS if one.sign in signs):
        # From the start of the line, or JSON that quotes a log line would pass for that format.
        found = _compiled(rf"\A(?<_whole>\s*{log_format.pattern})").extract(lines)
        if found.matched.any():
            coverage = _length(found.texts["_whole"]) / _length(lines.filter(found.matched))
            suggestions.append(Suggestion(log_format, int(found.matched.sum()) / lines.count(), coverage))
    return sorted(suggestions, key=lambda suggestion: -suggestion.match_rate * suggestion.coverage)


def _length(texts: pl.Series) -> int:
    return int(texts.str.len_chars().sum())
