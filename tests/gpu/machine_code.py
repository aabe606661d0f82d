"""Reads the kernels' disassembly, for spills, wide loads and float atomics: machine_code.py LIBRARY

It needs cuobjdump and nvdisasm on PATH.
"""

import re
import subprocess
import sys

MUST_LOAD_WIDE = ["flatten", "unflatten", "mix", "keep_survivors", "encode", "decode"]


def dump(*arguments: str) -> str:
    command = ["cuobjdump", *arguments, sys.argv[1]]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def disassemble(architecture: str) -> dict[str, str]:
    # A mangled name is _Z, the length of the plain name, and then the plain name.
    pieces = re.split(r"Function : _Z(\d+)(\w+)", dump("-sass", "-arch", architecture))
    return {pieces[i + 1][: int(pieces[i])]: pieces[i + 2] for i in range(1, len(pieces), 3)}


def faults_of(name: str, code: str) -> list[str]:
    checks = {
        "uses local memory": re.search(r"\b(LDL|STL)\b", code),
        "has a float atomic": re.search(r"\b(ATOM|RED)\w*\.\S*\bF(16|32|64)", code),
        "has no 16-byte load": name in MUST_LOAD_WIDE and not re.search(r"LDG\S*\.128", code),
    }
    return [f"{name} {fault}" for fault, found in checks.items() if found]


def main() -> None:
    faults = [] if ".ptx" in dump("-lptx") else ["there is no PTX"]
    built = set(re.findall(r"sm_\d+", dump("-lelf")))
    for architecture in sorted(built | {"sm_80", "sm_90"}):
        kernels = disassemble(architecture)
        found = [f"{name} is missing" for name in MUST_LOAD_WIDE if name not in kernels]
        found += [fault for name, code in kernels.items() for fault in faults_of(name, code)]
        faults += [f"{architecture}: {fault}" for fault in found]
        wide = {
            name: len(re.findall(r"LDG\S*\.128", kernels.get(name, ""))) for name in MUST_LOAD_WIDE
        }
        print(f"{architecture}: {len(kernels)} kernels; 16-byte loads: {wide}")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
