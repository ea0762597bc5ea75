"""Installing, with apt and the user replaced by stand-ins."""

import pytest

from devtool import system, wheels
from devtool.shell import Failure

DEBIAN = {"ID": "debian"}
UBUNTU = {"ID": "ubuntu", "ID_LIKE": "debian", "UBUNTU_CODENAME": "noble"}


@pytest.fixture
def machine(monkeypatch):
    """Sets up a system, and returns the list of what is then done to it as root."""

    def set_up(release, missing=(), unavailable=(), agrees=False):
        done = []
        monkeypatch.delenv("MLIR_DIR", raising=False)
        monkeypatch.setattr(system, "os_release", lambda: release)
        monkeypatch.setattr(system, "missing_packages", lambda names: [name for name in names if name in missing])
        monkeypatch.setattr(system, "unavailable_packages", lambda _: list(unavailable))
        monkeypatch.setattr(system, "user_agrees", lambda _: agrees)
        monkeypatch.setattr(system, "as_root", lambda *command: done.append(" ".join(command)))
        monkeypatch.setattr(system, "add_llvm_repository", lambda codename: done.append(f"add {codename}"))
        return done

    return set_up


def test_a_complete_system_is_left_alone(machine):
    done = machine(DEBIAN)
    system.provide(system.BUILDING, system.MLIR)
    assert done == []


def test_only_what_is_missing_is_installed(machine):
    done = machine(DEBIAN, missing=["cmake", "clang-22"])
    system.provide(system.BUILDING, system.MLIR)
    assert done[-1].endswith("--no-install-recommends cmake clang-22")


def test_mlir_dir_stands_in_for_the_mlir_packages(machine, monkeypatch):
    done = machine(DEBIAN, missing=["libmlir-22-dev"])
    monkeypatch.setenv("MLIR_DIR", "/opt/mlir")
    system.provide(system.BUILDING, system.MLIR)
    assert done == []


def test_any_node_on_the_path_stands_in_for_its_package(machine, monkeypatch, tmp_path):
    done = machine(DEBIAN, missing=["nodejs"])
    monkeypatch.setenv("PATH", str(tmp_path))
    system.provide(system.NODE)
    assert done.pop().endswith("nodejs")
    (tmp_path / "node").touch(0o755)
    system.provide(system.NODE)
    assert done == ["apt-get update -qq"]


def test_ubuntu_adds_the_repository_if_the_user_agrees(machine):
    done = machine(UBUNTU, missing=["clang-22"], unavailable=["clang-22"], agrees=True)
    system.provide(system.MLIR)
    assert done[1:3] == ["add noble", "apt-get update -qq"]
    assert done[3].endswith("clang-22")


@pytest.mark.parametrize(("release", "agrees"), [(UBUNTU, False), (DEBIAN, True)])
def test_otherwise_no_repository_is_added(machine, release, agrees):
    done = machine(release, missing=["clang-22"], unavailable=["clang-22"], agrees=agrees)
    with pytest.raises(Failure, match=r"does not offer clang-22.*MLIR_DIR"):
        system.provide(system.MLIR)
    assert done == ["apt-get update -qq"]


def test_another_system_is_told_what_it_lacks(machine, monkeypatch, tmp_path):
    done = machine({"ID": "fedora"})
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Failure, match=r"lacks: cmake, ninja.*MLIR_DIR"):
        system.provide(system.BUILDING, system.MLIR)
    assert done == []


def test_a_folder_is_filled_once_for_each_list_of_packages(tmp_path):
    installed = []

    def install(folder, packages):
        folder.mkdir()
        installed.extend(packages)

    for package in ("a==1", "a==1", "a==2"):
        wheels.ensure(tmp_path / "deps", [package], install)
    assert installed == ["a==1", "a==2"]


def test_an_install_that_was_cut_short_starts_again(tmp_path):
    folder = tmp_path / "deps"
    folder.mkdir()
    (folder / "half").touch()
    wheels.ensure(folder, ["a"], lambda folder, _: folder.mkdir())
    assert not (folder / "half").exists()
