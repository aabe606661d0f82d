"""All-reduce beside Open MPI and Gloo, and what a link's rate allows."""

import os
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from collectives import LINKS, build_mpi, run_mpi, run_ours
from common import TORCH_PEERS, cell, cluster, interleave, print_table, run

LARGE, SMALL = 100_000_000, 1024
# Its own choice, recursive doubling, a ring, a segmented ring and Rabenseifner's.
MPI_ALGORITHMS = ["0", "3", "4", "5", "6"]


def time_ours(programs: Path, provider: str, size: int) -> float:
    return cell(run_ours(programs, provider, "rounds", str(size), 1), "All-reduce", 2)


def time_mpi(programs: Path, provider: str, size: int, algorithm: str) -> float:
    settings = {
        "coll_tuned_use_dynamic_rules": "1",
        "coll_tuned_allreduce_algorithm": algorithm,
        "coll_tuned_allreduce_algorithm_segmentsize": "262144",
    }
    return cell(run_mpi(programs, provider, "allreduce", str(size), 1, **settings), "allreduce", 2)


def time_gloo(programs: Path, size: int) -> float:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [*TORCH_PEERS, address, "allreduce", str(size)]
    return float(run(programs / "hearsay", "run", "-n", "2", "--", *command))


def report(programs: Path) -> None:
    build_mpi(programs)
    for size, unit, scale in ((LARGE, "ms", 1e-3), (SMALL, "µs", 1)):
        for provider, route in LINKS.items():
            best = min(MPI_ALGORITHMS, key=partial(time_mpi, programs, provider, size))
            trials: dict[str, Callable[[], float]] = {
                "Hearsay": partial(time_ours, programs, provider, size),
                f"Open MPI, algorithm {best}": partial(time_mpi, programs, provider, size, best),
            }
            if route == "TCP":
                trials["Gloo"] = partial(time_gloo, programs, size)
            figures = interleave(trials, 5 if size == LARGE else 3)
            scaled = {name: [scale * v for v in values] for name, values in figures.items()}
            print_table(f"{size:,} bytes, {route}", unit, scaled, "Hearsay")


def report_steps(programs: Path) -> None:
    command = [f"{programs}/hearsay", "run", "-n", "2", "--", f"{programs}/bench-steps", "idle"]
    print_table(
        "Two ranks", "ns", interleave({"A step with no round": lambda: float(run(*command))}, 5)
    )


def report_straggler(programs: Path) -> None:
    def speed(name: str, count: str) -> float:
        ranks = [f"{programs}/hearsay", "run", "-n", "4", "--", f"{programs}/bench-steps"]
        return 100 * float(run(*ranks, "straggler", name, count))

    cases = [("async_gossip", "200000"), ("async_gossip", "1000000"), ("gossip", "200000")]
    trials: dict[str, Callable[[], float]] = {
        f"`{name}`, {int(count):,} parameters": partial(speed, name, count) for name, count in cases
    }
    print_table("The others' speed against their own", "%", interleave(trials, 3))


def report_link(programs: Path) -> None:
    def exchange() -> float:
        options = ["--only", "rounds", "--sizes", "40M", "--seconds", "0"]
        table = run(*srun, programs / "hearsay", "bench", *options)
        return cell(table, "Exchange", 4) * 8 / 1000 * 100

    def hidden(name: str, behind: str = "hidden") -> float:
        return 100 * float(run(*srun, programs / "bench-steps", behind, name, "5000000"))

    with cluster(2, "1gbit") as srun:
        trials: dict[str, Callable[[], float]] = {
            "Share of the link's rate in an exchange of 40 MB": exchange,
            "Share of a 20 MB transfer that `elastic` hides": partial(hidden, "elastic"),
            "The same for `async_bmuf`": partial(hidden, "async_bmuf"),
            "The same for `allreduce`, behind eight layers": partial(
                hidden, "allreduce", "backward"
            ),
        }
        print_table("Two hosts at 1 Gbit/s", "%", interleave(trials, 3))
