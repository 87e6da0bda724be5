"""What the decision log costs, and its queries on a month of traffic.

python benchmarks/store.py sqlite:///scratch.db

It fills the store that it is given, which must be empty.
"""

import argparse
import asyncio
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

from allroads.api.metrics import Metrics
from allroads.engine.money.ledger import Call, CallStatus
from allroads.models.backend import Purpose
from allroads.state import DecisionRecord, Store
from allroads.state.decision_log.search import LogQuery
from allroads.usage import Usage

MONTH = 29 * 86400
BATCH = 200
"""What one sync carries at 1,000 decisions a second."""


def made_up(rng: random.Random, moment: float) -> DecisionRecord:
    confidence = rng.random() ** 0.3
    return DecisionRecord(
        id=f"req_{rng.getrandbits(96):024x}",
        time=moment,
        route=rng.choice(["auto", "code", "support"]),
        client="team",
        action="escalate" if confidence < 0.55 else "accept",
        reason="lowest 15%",
        confidence=confidence,
        samples=3,
        votes=(2, 1),
        served_by="small",
        degraded=False,
        shadow=False,
        prompt_tokens=300,
        completion_tokens=600,
        cost_usd=0.0001,
        large_cost_usd=0.0006,
        latency_ms=900.0,
        policy_id="0123456789ab",
        audit_chance=0,
        saved_usd=0.0005,
        calls=(Call("small", Purpose.SAMPLE, CallStatus.OK, Usage(100, 200), 0.000033, 0.9).to_json(),) * 3,
    )


async def fill(store: Store, total: int) -> tuple[float, float]:
    """CPU microseconds a decision: in the request, and in the background."""
    rng, metrics, start = random.Random(0), Metrics(), time.time() - MONTH
    in_request = in_background = 0.0
    for offset in range(0, total, BATCH):
        decisions = [made_up(rng, start + MONTH * number / total) for number in range(offset, offset + BATCH)]
        began = time.process_time()
        for decision in decisions:
            store.log(decision)
            store.history(decision.route).window("confidence").add(decision.confidence or 0)
            store.spend.add(decision.route, 0.0001)
            metrics.on_request_end(decision)
            metrics.on_final_record(decision)
        logged = time.process_time()
        await store.flush()
        in_request += logged - began
        in_background += time.process_time() - logged
        if store.problem:
            sys.exit(store.problem)
    return 1e6 * in_request / total, 1e6 * in_background / total


async def milliseconds(query: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(5):
        began = time.process_time()
        await query()
        times.append(1000 * (time.process_time() - began))
    return statistics.median(times)


async def main(url: str, total: int) -> None:
    store = Store(url)
    await store.start()
    if (await store.search(LogQuery(), 1)).decisions:
        sys.exit("This store holds decisions. Give an empty one.")
    in_request, in_background = await fill(store, total)
    print(f"CPU a decision: {in_request:.0f} µs in the request, {in_background:.0f} µs in the background")
    queries: dict[str, Callable[[], Awaitable[object]]] = {
        "summary of the month": store.summary,
        "summary of the last hour": lambda: store.summary(since=time.time() - 3600),
        "the latest 50 of a route": lambda: store.search(LogQuery(route="code"), 50),
        "a filter that matches nothing": lambda: store.search(LogQuery(action="reflect"), 50),
        "a search for a word that is nowhere": lambda: store.search(LogQuery(words="zebra"), 50),
    }
    for name, query in queries.items():
        print(f"CPU for {name}: {await milliseconds(query):.1f} ms")
    await store.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--decisions", type=int, default=1_000_000)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.url, arguments.decisions))
