"""Prints each #include that layers.cmake does not allow, and fails if there is one.

python3 tests/layers.py [TREE]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCES = {".c", ".h", ".cu", ".cuh"}
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])(.+?)[">]', re.MULTILINE)


def read_layers(tree: Path) -> dict[str, set[str]]:
    """Maps each folder to all the folders that it may include from."""
    allowed: dict[str, set[str]] = {}
    for words in re.findall(
        r"^add_layer\((.*?)\)", (tree / "layers.cmake").read_text(), re.M | re.S
    ):
        folder, *below = words.split()
        for name in below:
            if name not in allowed:
                sys.exit(f"layers.cmake: {folder} lists {name}, which is not above it in the file")
        allowed[folder] = {folder}.union(*(allowed[name] for name in below))
    return allowed


def violations(tree: Path) -> Iterator[str]:
    allowed = read_layers(tree)
    tops = {folder.split("/")[0] for folder in allowed}
    for top in sorted(tops | {"include", "examples"}):
        for path in sorted(p for p in (tree / top).rglob("*") if p.suffix in SOURCES):
            folder = path.parent.relative_to(tree).as_posix()
            if top in tops and folder not in allowed:
                yield f"{path.relative_to(tree)}: layers.cmake does not list {folder}"
            for quote, name in INCLUDE.findall(path.read_text()):
                beside = (path.parent / name).resolve()
                target = beside if quote == '"' and beside.exists() else (tree / name).resolve()
                if not target.is_file() or not target.is_relative_to(tree):
                    continue
                home = target.parent.relative_to(tree).as_posix()
                is_own_example = top == "examples" and home.startswith("examples")
                if not is_own_example and home not in allowed.get(folder, {folder}):
                    yield f"{path.relative_to(tree)} may not include {name}"


def main() -> None:
    tree = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1]).resolve()
    sys.exit("\n".join(violations(tree)) or 0)


if __name__ == "__main__":
    main()
