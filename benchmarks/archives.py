"""Synthetic archives for measuring. The seed decides the values and, in `wide` and `dirty`, the field names too.

- access: three keys around an HTTP access line
- k8s: twelve services' structured logs inside a Kubernetes envelope, about 60 leaves
- wide: forty services with 25 fields each of their own, about 1,000 sparse leaves
- dirty: k8s with 2% of the events awkward: type conflicts, plain text, cut JSON, ids as keys
"""

import json
import random
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

Json = dict[str, Any]
PROFILES = ("access", "k8s", "wide", "dirty")
FIRST_HOUR = datetime(2026, 3, 28, 8, tzinfo=UTC)
EVENTS = 644_200
SEVERITIES = ["Debug"] * 15 + ["Verbose"] * 3 + ["Info"] * 68 + ["Warning"] * 9 + ["Error"] * 4 + ["Critical"]
WORDS = [
    "order",
    "cart",
    "user",
    "token",
    "cache",
    "queue",
    "shard",
    "lease",
    "batch",
    "route",
    "quota",
    "retry",
    "index",
    "stream",
    "ledger",
    "invoice",
    "session",
    "tenant",
    "worker",
    "socket",
    "bucket",
    "policy",
    "region",
    "digest",
    "cursor",
    "replica",
]


def dumps(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


class Fleet:
    """A set of services, each with its own pods and its own log fields."""

    def __init__(self, seed: int, services: int) -> None:
        self.rng = rng = random.Random(seed)
        self.apps = [f"{rng.choice(WORDS)}-{i}" for i in range(services)]
        self.weights = [1 / (i + 1) for i in range(services)]
        self.pods = {app: [self._pod(app) for _ in range(6)] for app in self.apps}
        self.fields = {
            app: [(f"{rng.choice(WORDS)}_{i}_{j}", rng.choice("ssiifb")) for j in range(25)]
            for i, app in enumerate(self.apps)
        }

    def hex(self, digits: int) -> str:
        return f"{self.rng.getrandbits(digits * 4):0{digits}x}"

    def ip(self) -> str:
        return f"10.{self.rng.randrange(4)}.{self.rng.randrange(64)}.{self.rng.randrange(256)}"

    def sentence(self) -> str:
        return " ".join(self.rng.choices(WORDS, k=self.rng.randint(3, 9))) + f" {self.rng.randrange(10**5)}"

    def _pod(self, app: str) -> Json:
        return {
            "pod_name": f"{app}-{self.hex(9)}-{self.hex(5)}",
            "namespace_name": self.rng.choice(["prod", "staging", "platform"]),
            "container_name": app,
            "container_image": f"registry.example.com/{app}:1.{self.rng.randrange(40)}.0",
            "docker_id": self.hex(64),
            "host": "ip-" + self.ip().replace(".", "-"),
            "labels": {"app.kubernetes.io/name": app, "pod-template-hash": self.hex(9)},
        }

    def access(self, app: str, pod: Json, when: datetime) -> str:
        rng = self.rng
        request = f"{rng.choice(['GET', 'GET', 'GET', 'POST'])} /{rng.choice(WORDS)}/{rng.randrange(10**4)} HTTP/1.1"
        agent = rng.choice(["Consul Health Check", "curl/8.4.0", "Mozilla/5.0 (X11; Linux x86_64) Firefox/128.0"])
        line = (
            f'{self.ip()} - - [{when:%d/%b/%Y:%H:%M:%S} +0000] "{request}" '
            f'{rng.choice([200] * 12 + [301, 404, 500])} {rng.randrange(40000)} "-" "{agent}" "-"'
        )
        return dumps({"_container_id": pod["docker_id"], "host": pod["host"], "short_message": line})

    def _k8s(self, app: str, pod: Json, when: datetime) -> Json:
        rng = self.rng
        event: Json = {"time": f"{when:%Y-%m-%dT%H:%M:%S.%f}Z", "stream": "stdout", "message": self.sentence()}
        kind = self.apps.index(app) % 3
        if kind == 0:
            event["http"] = {
                "method": rng.choice(["GET", "POST", "PUT"]),
                "path": f"/api/{rng.choice(WORDS)}/{rng.randrange(10**5)}",
                "status": rng.choice([200] * 12 + [404, 500]),
                "durationMs": round(rng.expovariate(1 / 40), 3),
                "client": {"ip": self.ip(), "bytes": rng.randrange(10**5)},
            }
        elif kind == 1:
            event["db"] = {"table": rng.choice(WORDS), "rows": rng.randrange(500), "cached": rng.random() < 0.3}
        else:
            event["job"] = {"id": rng.getrandbits(60), "attempt": rng.randint(1, 3), "tags": rng.sample(WORDS, 2)}
        if rng.random() < 0.6:
            event["traceId"], event["spanId"] = self.hex(32), self.hex(16)
        if rng.random() < 0.03:
            frames = [f"\tat com.example.{word}.run({word}.java:{rng.randrange(900)})" for word in rng.sample(WORDS, 8)]
            event["error"] = {"type": "TimeoutException", "stack": "\n".join(frames)}
        event |= {name: self._value(kind) for name, kind in self.fields[app][:3]}
        return event | {"kubernetes": pod}

    def _value(self, kind: str) -> Any:
        rng = self.rng
        if kind == "s":
            return rng.choice(WORDS)
        if kind == "i":
            return rng.randrange(10**4)
        return round(rng.random() * 100, 2) if kind == "f" else rng.random() < 0.5

    def k8s(self, app: str, pod: Json, when: datetime) -> str:
        return dumps(self._k8s(app, pod, when))

    def wide(self, app: str, pod: Json, when: datetime) -> str:
        own = {name: self._value(kind) for name, kind in self.fields[app] if self.rng.random() < 0.8}
        return dumps({"message": self.sentence(), "host": pod["host"], "ctx": own})

    def dirty(self, app: str, pod: Json, when: datetime) -> str:
        rng = self.rng
        event = self._k8s(app, pod, when)
        if rng.random() >= 0.02:
            return dumps(event)
        trouble = rng.randrange(8)
        if trouble == 0:
            return self.sentence()
        if trouble == 1:
            return dumps(event)[: rng.randint(20, 200)]
        event |= [
            {"http": {"status": "timeout"}},
            {"error": "connection reset"},
            {"message": {"code": rng.randrange(99), "text": "déjà vu ✓"}},
            {"db": {"rows": rng.random()}},
            {"balances": {self.hex(12): rng.randrange(999)}},
            {"job": {"tags": [1, "two", {"three": 3}]}},
        ][trouble - 2]
        return dumps(event)


def write_file(path: Path, fleet: Fleet, payload: Callable[..., str], start: datetime, rows: int) -> None:
    rng = fleet.rng
    metadata, labels, user_data = [], [], []
    offsets = sorted(rng.randrange(3_600_000) for _ in range(rows))
    for app, offset in zip(rng.choices(fleet.apps, fleet.weights, k=rows), offsets, strict=True):
        when, pod = start + timedelta(milliseconds=offset), rng.choice(fleet.pods[app])
        metadata.append(
            dumps(
                {
                    "timestamp": when.replace(tzinfo=None).isoformat(timespec="milliseconds"),
                    "severity": rng.choice(SEVERITIES),
                    "priorityclass": rng.choice(["low", "medium", "high"]),
                    "logid": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
                }
            )
        )
        labels.append(
            dumps(
                {
                    "applicationname": app,
                    "subsystemname": pod["namespace_name"],
                    "category": "app",
                    "classname": rng.choice(WORDS[:4]).title(),
                    "methodname": "handle",
                    "computername": pod["host"],
                    "threadid": str(rng.randrange(8)),
                    "ipaddress": pod["host"][3:].replace("-", "."),
                }
            )
        )
        user_data.append(payload(app, pod, when))
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {"src_obj__event_metadata": metadata, "src_obj__event_labels": labels, "src_obj__user_data": user_data}
    pq.write_table(pa.table(columns), path, compression="snappy")


def write_archive(
    out: Path, profile: str, rows: int = EVENTS, *, hours: int = 1, seed: int = 1, rows_per_file: int = 161_050
) -> Path:
    """`rows` events in each hour from FIRST_HOUR on, for one team."""
    fleet = Fleet(seed, services=40 if profile == "wide" else 12)
    for start in (FIRST_HOUR + timedelta(hours=offset) for offset in range(hours)):
        folder = out / "team_id=23333" / f"dt={start:%Y-%m-%d}" / f"hr={start:%H}"
        for done in range(0, rows, rows_per_file):
            count = min(rows_per_file, rows - done)
            write_file(folder / f"{fleet.hex(16)}.parquet", fleet, getattr(fleet, profile), start, count)
    return out
