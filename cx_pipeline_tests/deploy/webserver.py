"""Talks to a Dagster webserver as its UI does."""

import json
from pathlib import Path
from urllib.request import Request, urlopen

PROJECT = Path(__file__).resolve().parents[2]


def graphql(port, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = Request(f"http://127.0.0.1:{port}/graphql", body, {"Content-Type": "application/json"})
    with urlopen(request, timeout=120) as response:
        answer = json.load(response)
    assert "errors" not in answer, answer
    return answer["data"]


def asset_names(port):
    return {node["assetKey"]["path"][0] for node in graphql(port, "{ assetNodes { assetKey { path } } }")["assetNodes"]}
