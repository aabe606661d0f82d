"""The ctypes declarations against the C headers, as the C compiler reads them."""

import ctypes
import os
import re
import subprocess

import pytest

from hearsay import _abi, _errors

ENUMS = {
    _abi.Status: "",
    _abi.Type: "",
    _abi.Kind: "",
    _abi.Flags: "",
    _abi.Due: "DUE_",
    _abi.Operation: "",
    _abi.Reduction: "",
}
STRUCTS = [_abi.Options, _abi.Whole, _abi.Tensor, _abi.Result, _abi.Collective]
HEADERS = ["hearsay.h", "hearsay/collectives.h", "hearsay/replicas.h"]
SCALARS = {
    "int": ctypes.c_int,
    "unsigned": ctypes.c_uint,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "hearsay_status": ctypes.c_int,
    "void": None,
    "char*": ctypes.c_char_p,
    "void*": ctypes.c_void_p,
    "hearsay_session*": ctypes.c_void_p,
    "hearsay_request*": ctypes.c_void_p,
} | {f"hearsay_{struct.__name__.lower()}": struct for struct in STRUCTS}


@pytest.fixture
def source(root):
    text = "".join((root / "include" / header).read_text() for header in HEADERS)
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def test_values_sizes_and_offsets_are_the_compilers(root):
    facts = {"HEARSAY_MAX_DIMENSIONS": _abi.MAX_DIMENSIONS}
    for enum, prefix in ENUMS.items():
        facts |= {f"HEARSAY_{prefix}{member.name}": int(member) for member in enum}
    for struct in STRUCTS:
        name = f"hearsay_{struct.__name__.lower()}"
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, _ in struct._fields_:
            facts[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            facts[f"sizeof((({name} *)0)->{field})"] = getattr(struct, field).size
    lines = [f"#include <{header}>" for header in HEADERS]
    lines += [f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items()]
    compiler = [os.environ.get("CC", "cc"), "-fsyntax-only", "-I", root / "include", "-xc", "-"]
    result = subprocess.run(compiler, input="\n".join(lines), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_no_constant_or_error_is_missing(source):
    in_c = set(re.findall(r"HEARSAY_(\w+)", " ".join(re.findall(r"enum[^{]*{([^}]*)}", source))))
    assert in_c == {prefix + member.name for enum, prefix in ENUMS.items() for member in enum}
    assert set(_errors._CLASSES) == {status for status in _abi.Status if status < 0}


def test_prototypes_are_the_headers(source):
    def ctype(text):
        text = re.sub(r"\bconst\b|\s", "", text)
        return SCALARS[text] if text in SCALARS else ctypes.POINTER(ctype(text.removesuffix("*")))

    declarations = re.findall(r"^([\w *]+?)hearsay_(\w+)\(([^)]*)\);", source, re.MULTILINE)
    in_c = {
        name: (ctype(result), *map(ctype, re.findall(r"([^,]+?)\b\w+(?:,|$)", arguments)))
        for result, name, arguments in declarations
        if name not in ("open", "open_with", "lay_out")  # which Python has no use for
    }
    assert in_c == _abi.PROTOTYPES
