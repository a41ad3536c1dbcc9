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

    @property
    def grok(self) -> Grok:
        return _compiled(self.pattern)


_compiled = cache(Grok)

LOG_FORMATS = (
    LogFormat("combined_apache", "%{COMBINEDAPACHELOG}"),
    LogFormat("nginx", "%{NGINXACCESS}"),
    LogFormat("apache", "%{COMMONAPACHELOG}"),
    LogFormat("apache_error", "%{HTTPD_ERRORLOG}"),
    LogFormat("nginx_error", "%{NGINXERROR}"),
    LogFormat("alb", "%{ALB_ACCESS_LOG}"),
    LogFormat("elb", "%{ELB_ACCESS_LOG}"),
    LogFormat("s3_access", "%{S3_ACCESS_LOG}"),
    LogFormat("haproxy_http", "%{HAPROXYHTTP}"),
    LogFormat("haproxy_http", "%{HAPROXYHTTPBASE}"),
    LogFormat("haproxy_tcp", "%{HAPROXYTCP}"),
    LogFormat("squid", "%{SQUID3}"),
    LogFormat("ruby_logger", "%{RUBY_LOGGER}"),
    LogFormat("redismonlog", "%{REDISMONLOG}"),
    LogFormat("redislog", "%{REDISLOG}%{GREEDYDATA:message}"),
    LogFormat("spring_boot", "%{SPRINGBOOTLOG}"),
    LogFormat("tomcat", "%{TOMCATLOG}"),
    LogFormat("catalina", "%{CATALINALOG}"),
    LogFormat("java", "%{JAVALOG}"),
    LogFormat("python", "%{PYTHONLOG}"),
    LogFormat("syslog_rfc5424", "%{SYSLOG5424LINE}"),
    LogFormat("cron", "%{CRONLOG}"),
    LogFormat("level_log", "%{LEVELLOG}"),
    LogFormat("syslog", "%{SYSLOG3164LINE}"),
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
    for log_format in LOG_FORMATS:
        # From the start of the line, or JSON that quotes a log line would pass for that format.
        found = _compiled(rf"\A(?<_whole>\s*{log_format.pattern})").extract(lines)
        if found.matched.any():
            coverage = _length(found.texts["_whole"]) / _length(lines.filter(found.matched))
            suggestions.append(Suggestion(log_format, int(found.matched.sum()) / lines.count(), coverage))
    return sorted(suggestions, key=lambda suggestion: -suggestion.match_rate * suggestion.coverage)


def _length(texts: pl.Series) -> int:
    return int(texts.str.len_chars().sum())
