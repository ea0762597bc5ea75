"""rnnc_add_model in a project of its own. `tools/dev installs` also tries it from an installed package."""

import re
import subprocess

import pytest

from devtool.shell import RNNC, ROOT

CELL = "cell {name}(H = 2) {{\n  input x: [H]\n  state h: [H]\n  h' = h + x\n  output y = h'\n}}\n"


def cmake(*arguments):
    done = subprocess.run(["cmake", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, " ".join(done.stdout.split())


def configure(folder, call):
    start = f'cmake_minimum_required(VERSION 3.20)\nproject(user NONE)\ninclude("{ROOT}/cmake/AddModel.cmake")\n'
    (folder / "CMakeLists.txt").write_text(start + call)
    return cmake("-S", folder, "-B", folder / "b", "-G", "Ninja", f"-DRNNC_EXECUTABLE={RNNC}")


def test_a_model_gets_its_options_and_is_compiled_again_only_when_it_changes(tmp_path):
    folder = tmp_path / "with space"
    folder.mkdir()
    (folder / "m.rnn").write_text(CELL.format(name="First") + CELL.format(name="Second"))
    call = "rnnc_add_model(m m.rnn CUDA CELL First SIZES H=7 PRECISION bf16 GRAD)\nmessage(STATUS ${m_FILE})"
    status, printed = configure(folder, call)
    assert status == 0 and str(folder / "b/m.cu") in printed
    assert cmake("--build", folder / "b")[0] == 0
    written = (folder / "b/m.cu").read_text()
    assert all(part in written for part in ('"cell": "First"', '"H": 7', '"precision": "bf16"', '"backward"'))
    assert "no work to do" in cmake("--build", folder / "b")[1]

    (folder / "m.rnn").write_text(CELL.format(name="First").replace("h + x", "h + z"))
    status, printed = cmake("--build", folder / "b")
    assert status != 0 and "m.rnn:4:12: error" in printed


def test_an_object_is_exported_only_on_request(tmp_path):
    (tmp_path / "m.rnn").write_text(CELL.format(name="M"))
    calls = "enable_language(C)\nrnnc_add_model(kept m.rnn OBJECT)\nrnnc_add_model(offered m.rnn OBJECT EXPORT)"
    assert configure(tmp_path, calls)[0] == 0 and cmake("--build", tmp_path / "b")[0] == 0
    table = subprocess.check_output(["readelf", "--symbols", *(tmp_path / "b").glob("*.a")], text=True)
    assert sorted(re.findall(r"(\w+) +\d+ (\w+)_run$", table, re.M)) == [("DEFAULT", "offered"), ("HIDDEN", "kept")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give either CUDA or OBJECT"),
        ("CUDA OBJECT", "give either CUDA or OBJECT"),
        ("CUDA FAST", "unknown arguments: FAST"),
        ("CUDA ARCH", "no value follows ARCH"),
        ("CUDA WEIGHTS w.npz", "are for OBJECT"),
        ("CUDA EXPORT", "are for OBJECT"),
        ("OBJECT GRAD", "are for CUDA"),
        ("OBJECT", "needs the language C or CXX"),
    ],
)
def test_a_bad_call_is_refused(tmp_path, arguments, message):
    status, printed = configure(tmp_path, f"rnnc_add_model(m m.rnn {arguments})")
    assert status != 0 and message in printed
