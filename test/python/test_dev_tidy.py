"""clang-tidy's cache must notice every change that can bring a finding."""

import pytest

from devtool.tidy import Unit, select_units

FILES = {
    ".clang-tidy": "Checks: '*'",
    "ir/a.cpp": '#include "ir/a.h"\n#include <vector>',
    "ir/a.h": '#include "beside.h"\n#include <rnnc/public.h>\n#include "ops.inc"',
    "ir/beside.h": '#include "ir/a.h"',
    "ir/forced.h": "",
    "ir/other.cpp": '#include "ir/a.h"',
    "include/rnnc/public.h": "",
    "build/generated/ops.inc": "",
}


def checkout(root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def unit(root, source="ir/a.cpp", flags=""):
    includes = f"-I{root} -I{root}/include -isystem {root}/build/generated -Xclang -include -Xclang {root}/ir/forced.h"
    return Unit(root / source, f"c++ {includes} {flags} -c {root}/{source}", root)


@pytest.mark.parametrize("name", FILES)
def test_the_key_follows_the_files_that_are_read(tmp_path, name):
    before = unit(checkout(tmp_path)).key("22")
    (tmp_path / name).write_text(FILES[name] + "\n// changed")
    assert (unit(tmp_path).key("22") == before) == (name == "ir/other.cpp")


def test_the_key_follows_the_flags_and_the_tool(tmp_path):
    checkout(tmp_path)
    assert len({unit(tmp_path).key("22"), unit(tmp_path).key("23"), unit(tmp_path, flags="-DX").key("22")}) == 3


def test_another_clone_has_the_same_key(tmp_path):
    assert unit(checkout(tmp_path / "one")).key("22") == unit(checkout(tmp_path / "two")).key("22")


def test_a_header_is_checked_through_its_own_source(tmp_path):
    units = [unit(checkout(tmp_path), "ir/other.cpp"), unit(tmp_path)]
    assert select_units(units, [tmp_path / "ir/a.h"]) == [units[1]]
