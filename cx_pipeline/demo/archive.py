"""The shop's applications and what each logs, written as the archive would hold it."""

import json
import random
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

import polars as pl

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.hours import Hour, partition_folder
from cx_pipeline.storage import Store

TRACE_ID = "7c1e0d5a9b3f4e62a8d4c0b15f2e9a37"
"""One failed order, seen by four applications."""

SHOP, PLATFORM = "23333", "41870"
_PAGES = ("/", "/cart", "/checkout", "/search?q=boots", "/product/1042", "/product/2317", "/api/orders")
_AGENTS = ("Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0", "Mozilla/5.0 (iPhone) Safari/605.1", "curl/8.9.1")

Payload = dict[str, Any] | str

HOURS = 6
_INCIDENT, _RELEASE = 3, 4  # counted from the first hour


@dataclass(frozen=True)
class Event:
    team: str
    time: datetime
    application: str
    severity: str
    payload: Payload
    logid: str

    def columns(self) -> tuple[str, str, str]:
        """Metadata, labels and payload, as the archive holds them."""
        priority = {"Debug": "low", "Verbose": "low", "Info": "medium"}.get(self.severity, "high")
        stamp = self.time.replace(tzinfo=None).isoformat(timespec="milliseconds")
        metadata = {"timestamp": stamp, "severity": self.severity, "priorityclass": priority, "logid": self.logid}
        subsystem = "edge" if self.application == "gateway" else "canary" if self.logid[0] == "0" else "prod"
        labels = {
            "applicationname": self.application,
            "subsystemname": subsystem,
            "computername": f"node-{self.logid[1]}",
        }
        payload = self.payload if isinstance(self.payload, str) else json.dumps(self.payload)
        return json.dumps(metadata), json.dumps(labels), payload


class Shop:
    """One hour of logs. `incident` adds twenty minutes of payment timeouts; `new_release` changes a field's type."""

    def __init__(self, hour: Hour, *, incident: bool, new_release: bool) -> None:
        self._hour = hour
        self._incident = incident
        self._new_release = new_release
        self._random = random.Random(str(hour))

    def events(self) -> Iterator[Event]:
        applications: list[tuple[str, str, int, Callable[[datetime], tuple[str, Payload]]]] = [
            (SHOP, "gateway", 1500, self._gateway),
            (SHOP, "checkout", 700, self._checkout),
            (SHOP, "payments", 500, self._payments),
            (SHOP, "inventory", 400, self._inventory),
            (PLATFORM, "search", 600, self._search),
            (PLATFORM, "scheduler", 120, self._scheduler),
            (PLATFORM, "reviews", 200, self._reviews),
            (PLATFORM, "shipping", 200, self._shipping),
        ]
        for team, application, usual, log in applications:
            for _ in range(round(usual * self._random.uniform(0.85, 1.15))):
                time = self._hour.start + timedelta(seconds=self._random.uniform(0, 3599))
                yield self._event(team, time, application, *log(time))
        if self._incident:
            yield from self._failed_order()

    def _event(self, team: str, time: datetime, application: str, severity: str, payload: Payload) -> Event:
        return Event(
            team, time, application, severity, payload, str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        )

    def _fails(self, time: datetime, usually: float, in_incident: float) -> bool:
        return self._random.random() < (in_incident if self._incident and 20 <= time.minute < 40 else usually)

    def _address(self) -> str:
        return f"10.1.{self._random.randrange(8, 12)}.{self._random.randrange(1, 255)}"

    def _service(self, application: str, message: str, **fields: Any) -> dict[str, Any]:
        pod = {
            "pod_name": f"{application}-{self._random.randrange(3)}",
            "labels": {"app.kubernetes.io/name": application},
        }
        return {"message": message, "traceId": f"{self._random.getrandbits(128):032x}", **fields, "kubernetes": pod}

    def _access(self, time: datetime, request: str, status: int, agent: str) -> Payload:
        size = self._random.randrange(200, 40_000)
        stamp = f"{time:%d/%b/%Y:%H:%M:%S} +0000"
        line = f'{self._address()} - - [{stamp}] "{request} HTTP/1.1" {status} {size} "-" "{agent}" "-"'
        return {"_container_id": "5d41c0ffee7b" * 5 + "0a1b", "host": "ip-10-1-8-21", "short_message": line}

    def _gateway(self, time: datetime) -> tuple[str, Payload]:
        if self._random.random() < 0.2:
            return "Debug", self._access(time, "GET /check", 200, "Consul Health Check")
        status = 502 if self._fails(time, 0.004, 0.1) else self._random.choice([200] * 18 + [301, 404])
        severity = {502: "Error", 404: "Warning"}.get(status, "Info")
        return severity, self._access(time, f"GET {self._random.choice(_PAGES)}", status, self._random.choice(_AGENTS))

    def _checkout(self, time: datetime) -> tuple[str, Payload]:
        order, failed = self._random.randrange(10**5, 10**6), self._fails(time, 0.01, 0.3)
        http = {
            "method": "POST",
            "status": 504 if failed else 200,
            "durationMs": round(self._random.expovariate(1 / 80), 2),
        }
        items = [
            {"sku": f"SKU-{self._random.randrange(900)}", "quantity": n + 1} for n in range(self._random.randint(1, 3))
        ]
        message = f"order {order} could not be paid" if failed else f"order {order} placed"
        return "Error" if failed else "Info", self._service(
            "checkout", message, http=http, order={"id": order, "items": items}
        )

    def _payments(self, time: datetime) -> tuple[str, Payload]:
        if self._fails(time, 0.01, 0.8):
            message = f"no answer from acquirer {self._address()} after {self._random.randrange(3000, 3200)} ms"
            http: dict[str, Any] = {
                "method": "POST",
                "status": "timeout" if self._incident or self._new_release else 504,
            }
            return self._random.choice(["Error"] * 9 + ["Critical"]), self._service("payments", message, http=http)
        amount = round(self._random.uniform(5, 300), 2)
        http = {"method": "POST", "status": 200, "durationMs": round(self._random.expovariate(1 / 220), 2)}
        return "Info", self._service("payments", "payment captured", http=http, amount=amount, currency="EUR")

    def _inventory(self, time: datetime) -> tuple[str, Payload]:
        number, left = self._random.randrange(900), self._random.randrange(60)
        warehouse = f"AMS-{number % 3}" if self._new_release else number % 3
        severity, message = (
            ("Warning", f"only {left} left of SKU-{number}") if left < 4 else ("Verbose", "stock reserved")
        )
        return severity, self._service("inventory", message, warehouse=warehouse, left=left)

    def _search(self, time: datetime) -> tuple[str, Payload]:
        took, terms = (
            round(self._random.expovariate(1 / 60)),
            self._random.sample(["boots", "red", "wool", "sale", "größe"], 2),
        )
        severity, message = ("Warning", f"slow query took {took} ms") if took > 200 else ("Info", "query served")
        return severity, self._service("search", message, terms=terms, cached=took < 20)

    def _scheduler(self, time: datetime) -> tuple[str, Payload]:
        job = self._random.choice(["reindex", "backup", "send-digest"])
        if self._fails(time, 0.03, 0.03):
            return "Error", f"job {job} exited with code {self._random.choice([1, 137])}"
        return "Info", f"job {job} finished in {self._random.randrange(1, 90)} s"

    def _reviews(self, time: datetime) -> tuple[str, Payload]:
        """As Fluent Bit sends it, with the application's JSON in a string."""
        status, took = 503 if self._fails(time, 0.01, 0.01) else 200, round(self._random.expovariate(1 / 30), 2)
        line = {"msg": "request completed", "res": {"statusCode": status}, "responseTime": took}
        return "Info", {"log": json.dumps(line), "stream": "stdout", "kubernetes": {"pod_name": "reviews-0"}}

    def _shipping(self, time: datetime) -> tuple[str, Payload]:
        """As OpenTelemetry sends it, with attributes in a list."""
        values = {
            "http.response.status_code": {"intValue": "500" if self._fails(time, 0.01, 0.01) else "201"},
            "duration_ms": {"doubleValue": round(self._random.expovariate(1 / 150), 2)},
        }
        attributes = [{"key": key, "value": value} for key, value in values.items()]
        return "Info", {"body": {"stringValue": "label requested"}, "attributes": attributes}

    def _failed_order(self) -> Iterator[Event]:
        start = self._hour.start + timedelta(minutes=27, seconds=14)
        steps = [
            (0, "checkout", "Info", "order 550123 received"),
            (35, "inventory", "Info", "stock reserved"),
            (3110, "payments", "Error", "no answer from acquirer 10.1.9.7 after 3050 ms"),
            (3125, "checkout", "Error", "order 550123 could not be paid"),
        ]
        for milliseconds, application, severity, message in steps:
            payload = self._service(application, message, traceId=TRACE_ID)
            yield self._event(SHOP, start + timedelta(milliseconds=milliseconds), application, severity, payload)
        end = start + timedelta(milliseconds=3140)
        yield self._event(
            SHOP, end, "gateway", "Error", self._access(end, f"POST /api/orders?trace={TRACE_ID}", 504, _AGENTS[0])
        )


def write_sample(store: Store, last: Hour) -> list[Hour]:
    """The hours up to `last`. Those that an earlier demo wrote are left as they are."""
    hours = [last + offset for offset in range(1 - HOURS, 1)]
    for index, hour in enumerate(hours):
        events = Shop(hour, incident=index == _INCIDENT, new_release=index >= _RELEASE).events()
        in_order = sorted(events, key=lambda event: (event.team, event.time))
        for (team, half), its_events in groupby(in_order, key=lambda event: (event.team, event.time.minute // 30)):
            folder, name = f"cx/parquet/v1/{partition_folder(team, hour)}", f"sample-{half}.parquet"
            if not any(store.files(folder, starting=name)):
                with store.create(f"{folder}/{name}") as path:
                    pl.DataFrame(map(Event.columns, its_events), list(COLUMNS.values()), orient="row").write_parquet(
                        path
                    )
    return hours
