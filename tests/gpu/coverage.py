"""Fails unless the tests just run reached every kernel and 95% of gpu/: coverage.py BUILD"""

import json
import re
import subprocess
import sys
from pathlib import Path

GPU = Path(__file__).resolve().parents[2] / "gpu"
LEAST_SHARE = 0.95


def lines_reached(counts: list[Path]) -> dict[tuple[str, int], bool]:
    command = ["gcov", "--json-format", "--stdout", *map(str, counts)]
    reports = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    reached: dict[tuple[str, int], bool] = {}
    for report in reports.splitlines():
        for file in json.loads(report)["files"]:
            path = Path(file["file"]).resolve()
            for line in file["lines"] if path.parent == GPU else []:
                place = (path.name, line["line_number"])
                reached[place] = reached.get(place, False) or line["count"] > 0
    return reached


def kernels() -> dict[str, tuple[str, int]]:
    return {
        match[1]: (path.name, number)
        for path in GPU.glob("*.cu")
        for number, text in enumerate(path.read_text().splitlines(), 1)
        if (match := re.search(r"__global__ void (\w+)", text))
    }


def main() -> None:
    build = Path(sys.argv[1])
    if not any(build.rglob("*.gcno")):
        skips = Path(__file__).parents[1] / "skips"
        sys.exit(subprocess.run([skips], input=b"the coverage of gpu/ needs gcc\n").returncode)
    reached = lines_reached(sorted(build.rglob("*.gcda")))
    missed = [name for name, place in kernels().items() if not reached.get(place)]
    share = sum(reached.values()) / len(reached)
    print(
        f"coverage of gpu/: {share:.1%} of {len(reached)} lines, "
        f"and {len(kernels()) - len(missed)} of {len(kernels())} kernels"
    )
    if missed or share < LEAST_SHARE:
        lines = [f"{name}:{number}" for (name, number), hit in sorted(reached.items()) if not hit]
        sys.exit(f"not reached: {' '.join(missed + lines)}")


if __name__ == "__main__":
    main()
