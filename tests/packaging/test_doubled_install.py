"""Other packages of TensorFlow: the manual's recipes, and the diagnosis when they were not used."""

import os
import re
import sys

import pytest
from packaging.requirements import Requirement

from rlops._core.interop import installation
from rlops.cli import main
from tests.docs.pages import FENCE
from tests.packaging.commands import ROOT, project, run
from tests.packaging.environment import MIDDLE, NEWEST


def pretend_installed(site, name, version, module="tensorflow", body=""):
    """Leaves what pip does. With `module=None`, a package that only requires another."""
    info = site / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text(f"{module}/__init__.py,,\n" if module else "")
    if module:
        (site / module).mkdir(exist_ok=True)
        (site / module / "__init__.py").write_text(body)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A second folder of packages, behind the real ones."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return tmp_path


def test_doctor_names_a_doubled_install_and_its_cure(site, capsys):
    pretend_installed(site, "tensorflow", "2.22.0")
    pretend_installed(site, "tensorflow_cpu", "2.19.1")
    assert main(["doctor"]) == 1
    assert (
        "Problem: tensorflow 2.22.0 and tensorflow-cpu 2.19.1 are installed over each other in "
        f"{site / 'tensorflow'}. Run `pip uninstall -y tensorflow tensorflow-cpu`, then "
        "`pip install tensorflow-cpu==2.19.1`, then `pip install --no-deps tf-keras~=2.19.0`."
    ) in capsys.readouterr().out


@pytest.mark.parametrize("plain", ["keras", "tf-keras"])
def test_a_doubled_keras_is_named_too(site, plain):
    for name in (plain, f"{plain}-nightly"):
        pretend_installed(site, name, "3.0", plain.replace("-", "_"))
    (problem,) = installation.problems()
    assert f"--no-deps {plain}-nightly==3.0" in problem


def test_an_empty_package_and_one_in_another_folder_are_no_fault(site):
    pretend_installed(site, "tensorflow", "2.16.2", module=None)
    pretend_installed(site, "tensorflow-intel", "2.16.2")
    assert installation.problems() == []


def doctor_fails(site):
    """Without the real packages, so that it meets only those in `site`."""
    path = f"{site}{os.pathsep}{ROOT}"
    command = (sys.executable, "-S", "-m", "rlops.cli", "doctor")
    return run(*command, cwd=site, status=1, PYTHONPATH=path).splitlines()[-1]


def test_the_cause_is_named_even_if_tensorflow_cannot_be_imported(tmp_path):
    broken = "raise AttributeError('from a mix of versions')"
    pretend_installed(tmp_path, "tf-nightly", "2.23.0.dev1", body=broken)
    assert doctor_fails(tmp_path) == "AttributeError: from a mix of versions"
    pretend_installed(tmp_path, "tensorflow", "2.22.0", body=broken)
    assert "tensorflow 2.22.0 and tf-nightly 2.23.0.dev1 are installed" in doctor_fails(tmp_path)


def test_what_is_left_after_uninstalling_one_of_two_is_named(tmp_path):
    pretend_installed(tmp_path, "tensorflow-cpu", "2.22.0")
    (tmp_path / "tensorflow" / "__init__.py").unlink()
    assert re.match("tensorflow-cpu is installed, but .* lost its files", doctor_fails(tmp_path))


def recipe(comment):
    """The shell block of docs/install.md that begins with this comment."""
    blocks = [match[3] for match in FENCE.finditer((ROOT / "docs/install.md").read_text("utf-8"))]
    (found,) = [block for block in blocks if block.startswith(f"# {comment}")]
    return found


def names(requirements):
    return {Requirement(text).name for text in requirements}


def test_a_plain_install_brings_tensorflow_and_the_recipes_bring_the_rest():
    needed = names(project()["dependencies"])
    assert "tensorflow" in needed
    (numpy,) = [Requirement(text) for text in project()["dependencies"] if "numpy" in text]
    (bound,) = [str(limit) for limit in numpy.specifier if limit.operator == "<"]
    for package in ("tensorflow-cpu", "tf-nightly"):
        words = {word.removesuffix("-nightly") for word in re.findall(r"[\w-]+", recipe(package))}
        assert needed - {"tensorflow", "keras"} <= words
        assert f'"numpy{bound}"' in recipe(package)
    extra = names(project()["optional-dependencies"]["agents"])
    assert extra <= set(recipe("The agents extra").split())


@pytest.mark.release
@pytest.mark.parametrize("package", ["tensorflow-cpu", "tf-nightly"])
def test_the_recipe_keeps_the_package_and_trains(source, new_environment, package):
    user = new_environment(NEWEST if package == "tensorflow-cpu" else None, package)
    variables = dict(PATH=f"{user.bin}{os.pathsep}{os.environ['PATH']}", CXXFLAGS="-O0")
    run("sh", "-ec", recipe(package) + recipe("The agents extra"), cwd=source, **variables)
    installed = {line.partition("==")[0] for line in user.run("pip", "freeze").splitlines()}
    assert "tensorflow" not in installed
    user.check_native_projection()
    user.check_training()


@pytest.mark.release
def test_the_cure_mends_a_real_doubled_install(artefact, new_environment):
    user = new_environment(MIDDLE, "tensorflow-cpu")
    user.add(artefact("any"))
    message = user.run("rlops", "doctor", status=1).splitlines()[-1]
    assert f"and tensorflow-cpu {MIDDLE}." in message
    for command in re.findall("`(.*?)`", message):
        user.run(*command.split())
    user.doctor()
