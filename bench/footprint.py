"""What one server costs with one client: its waits, and how near it comes to the memory's speed."""

import statistics

import httpx
from load import Measure, bandwidth_share
from servers import Server

FOOTPRINT = ("One client", "First token", "Between tokens", "Share of bandwidth")


def weight_bytes(ours: Server) -> int:
    return httpx.get(f"{ours.url}/models").json()["data"][0]["weight_bytes"]


def footprint(name: str, runs: list[Measure], weights: int, bandwidths: list[float]) -> list[str]:
    between = statistics.median(run.between_tokens_ms for run in runs)
    return [
        name,
        f"{statistics.median(run.first_token_ms for run in runs):,.0f} ms",
        f"{between:.1f} ms",
        f"{bandwidth_share(between, weights, statistics.median(bandwidths)):.0%}",
    ]
