"""Holds a timeline to the Trace Event Format, and prints its slices.

read_trace.py FILE    prints lines such as `rank 0 round 2 step 8 program/wait: 31 us in round`
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

Event = dict[str, Any]
Track = tuple[int, int]

FIELDS = {
    "M": {"name": str, "ph": str, "pid": int, "tid": int, "args": dict},
    "X": {"name": str, "ph": str, "pid": int, "tid": int, "args": dict, "ts": int, "dur": int},
}


def end_of(event: Event) -> int:
    return int(event["ts"] + event["dur"])


def check_fields(event: Event) -> None:
    assert {key: type(value) for key, value in event.items()} == FIELDS[event["ph"]], event
    if event["ph"] == "M":
        assert event["name"] in ("process_name", "thread_name") and event["args"]["name"], event
    else:
        now = time.time()
        assert now - 3600 < event["ts"] / 1e6 <= end_of(event) / 1e6 < now, event


def nest(slices: list[Event]) -> list[tuple[Event, str]]:
    """Slices of one thread must nest. Perfetto also misplaces some that share a time."""
    times = [t for e in slices for t in (e["ts"], end_of(e))]
    assert len(set(times)) == len(times), "a thread has the same time twice"
    nested = []
    stack: list[Event] = []
    for event in sorted(slices, key=lambda e: e["ts"]):
        while stack and end_of(stack[-1]) < event["ts"]:
            stack.pop()
        assert not stack or end_of(event) < end_of(stack[-1]), (event, "straddles", stack[-1])
        nested.append((event, stack[-1]["name"] if stack else "nothing"))
        stack.append(event)
    return nested


def check_axis(slices: list[Event], threads: dict[Track, str]) -> None:
    """No rank's all-reduce can end before another's has begun."""
    rounds = defaultdict(list)
    for event in slices:
        if event["name"] == "all-reduce" and threads[event["pid"], event["tid"]] == "rounds":
            rounds[event["args"]["round"]].append(event)
    for same in rounds.values():
        if len({e["pid"] for e in same}) == len(same):  # else a resumed run has repeated it
            assert max(e["ts"] for e in same) <= min(map(end_of, same)) + 1000, same


def main() -> None:
    events = json.loads(Path(sys.argv[1]).read_text())
    for event in events:
        check_fields(event)
    names = [e for e in events if e["ph"] == "M"]
    ranks = {e["pid"]: e["args"]["name"] for e in names if e["name"] == "process_name"}
    threads = {(e["pid"], e["tid"]): e["args"]["name"] for e in names if e["name"] == "thread_name"}
    assert len({tid for _, tid in threads}) == len(threads), "two processes share a thread"

    slices = [e for e in events if e["ph"] == "X"]
    check_axis(slices, threads)
    for pid, tid in sorted({(e["pid"], e["tid"]) for e in slices}):
        for event, parent in nest([e for e in slices if e["tid"] == tid]):
            print(
                f"{ranks[pid].split(' on ')[0]} round {event['args']['round']} "
                f"step {event['args']['step']} {threads[pid, tid]}/{event['name']}: "
                f"{event['dur']} us in {parent}"
            )


if __name__ == "__main__":
    main()
