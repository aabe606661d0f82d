"""The public collectives beside Open MPI's, between two ranks. It also runs by itself:

collectives.py BUILD [--only allgather,many] [--sizes 16M] [--links shm] [--turns 5] [--seconds S]
"""

import argparse
import os
import statistics
from collections import defaultdict
from pathlib import Path

from common import ROOT, run

LINKS = {"shm": "shared memory", "net": "TCP"}  # by our provider
MPI_TRANSPORTS = {"shm": "self,vader", "net": "self,tcp"}
OF_BOTH = ["allreduce", "allgather", "broadcast", "alltoall"]
EVERYTHING, SIZES = ",".join([*OF_BOTH, "many"]), "1024,1M,16M"
# Binds each rank to a core, as mpirun does.
CORES = " ".join(map(str, sorted(os.sched_getaffinity(0))))
BOUND = ["bash", "-c", f'cores=({CORES}); exec taskset -c "${{cores[HEARSAY_RANK]}}" "$@"', "-"]
TURNS, SECONDS = 9, 0.1

Times = dict[tuple[str, int], list[float]]  # microseconds, by a row's name and bytes


def build_mpi(programs: Path) -> None:
    includes = f"-I{ROOT}", f"-I{ROOT}/include"
    run("mpicc", "-O2", *includes, ROOT / "tests/bench/mpi.c", "-o", programs / "bench-mpi")


def run_ours(programs: Path, link: str, name: str, sizes: str, seconds: float) -> str:
    hearsay = programs / "hearsay"
    options = ["--only", name, "--sizes", sizes, "--seconds", str(seconds)]
    options.append(f"transport.provider={link}")
    return run(hearsay, "run", "-n", "2", "--", *BOUND, hearsay, "bench", *options)


def run_mpi(
    programs: Path, link: str, name: str, sizes: str, seconds: float, **settings: str
) -> str:
    settings |= {"pml": "ob1", "btl": MPI_TRANSPORTS[link]}
    settings |= {"btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
    options = [word for key, value in settings.items() for word in ("--mca", key, value)]
    launch = ["mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "core", *options]
    return run(*launch, programs / "bench-mpi", name, sizes, str(seconds))


def note(times: Times, table: str) -> None:
    for cells in (line.strip("| ").split(" | ") for line in table.splitlines()):
        if len(cells) > 2 and cells[1].isdigit():
            times[cells[0], int(cells[1])].append(float(cells[2]))


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} | {min(values):.1f} to {max(values):.1f}"


def compare(first: list[float], second: list[float]) -> str:
    ratio = statistics.median(first) / statistics.median(second)
    return f"{spread(first)} | {spread(second)} | {ratio:.2f}"


def print_link(link: str, ours: Times, theirs: Times) -> None:
    if theirs:
        print(f"\n| {LINKS[link]} | Bytes | Hearsay, µs | Range | Open MPI, µs | Range | Ratio |")
        print("| --- " * 7 + "|")
    for (name, size), values in theirs.items():
        print(f"| {name} | {size:,} | {compare(ours[name, size], values)} |", flush=True)
    if many := [values for (name, _), values in ours.items() if name.startswith("many")]:
        adjacent, scattered, one = many
        print(f"\n| {LINKS[link]} | 1000 of 16 KiB, µs | Range | All in one, µs | Range | Ratio |")
        print("| --- " * 6 + "|")
        print(f"| End to end | {compare(adjacent, one)} |")
        print(f"| Scattered | {compare(scattered, one)} |", flush=True)


def report(
    programs: Path,
    only: str = EVERYTHING,
    sizes: str = SIZES,
    links: str = ",".join(LINKS),
    turns: int = TURNS,
    seconds: float = SECONDS,
) -> None:
    """The two take turns at each collective. A ratio is the first time over the second."""
    build_mpi(programs)
    ratios = []
    for link in links.split(","):
        ours: Times = defaultdict(list)
        theirs: Times = defaultdict(list)
        for _ in range(turns):
            for name in only.split(","):
                note(ours, run_ours(programs, link, name, sizes, seconds))
                if name in OF_BOTH:
                    note(theirs, run_mpi(programs, link, name, sizes, seconds))
        print_link(link, ours, theirs)
        ratios += [statistics.median(ours[row]) / statistics.median(theirs[row]) for row in theirs]
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nThe geometric mean of the ratios is {mean:.2f}, and the worst {max(ratios):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the public collectives and Open MPI's.")
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", default=EVERYTHING, help=f"some of {EVERYTHING}")
    parser.add_argument("--sizes", default=SIZES, help="in bytes")
    parser.add_argument("--links", default=",".join(LINKS), help="shm, net or both")
    parser.add_argument("--turns", type=int, default=TURNS, help="runs of each program")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for a figure in a run")
    a = parser.parse_args()
    if not set(a.only.split(",")) <= {*OF_BOTH, "many"} or not set(a.links.split(",")) <= {*LINKS}:
        parser.error(f"the names are {EVERYTHING}, and the links {','.join(LINKS)}")
    report(a.build.resolve() / "bin", a.only, a.sizes, a.links, a.turns, a.seconds)


if __name__ == "__main__":
    main()
