"""pyproject.toml declares what the code imports, and nothing else."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
#: Where a distribution's name is not its module's.
DISTRIBUTIONS = {
    "PIL": "pillow",
    "faiss": "faiss-cpu",
    "skimage": "scikit-image",
    "yaml": "pyyaml",
}
#: fsspec loads it for s3:// addresses.
LOADED_BY_NAME = {"s3fs"}
#: Installed by hand to record a reference again, and imported by no test.
RECORDERS = {"datasets", "img2dataset", "timm", "webdataset"}
DEEP = ROOT / "cbir_dist/descriptors/huggingface"


def declared(*extras):
    lines = [*PROJECT["dependencies"], *(line for extra in extras for line in EXTRAS[extra])]
    return {canonicalize_name(Requirement(line).name) for line in lines}


def imported(files):
    modules = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= {"cbir_dist", "tests", "benchmarks", "_typeshed", *sys.stdlib_module_names}
    return {canonicalize_name(DISTRIBUTIONS.get(module, module)) for module in modules}


def test_the_package_imports_exactly_its_dependencies():
    files = set(ROOT.glob("cbir_dist/**/*.py"))
    assert imported(files - set(DEEP.glob("**/*.py"))) | LOADED_BY_NAME == declared()
    assert imported(files) | LOADED_BY_NAME == declared("deep")


@pytest.mark.parametrize(
    ("files", "extras"),
    [
        ("jobs/sample_photos.py", ["demo"]),
        ("tests/**/*.py", ["test", "deep"]),
        ("benchmarks/*.py", ["bench", "test", "deep"]),
    ],
)
def test_other_code_imports_only_what_its_extras_bring(files, extras):
    assert imported(ROOT.glob(files)) - RECORDERS <= declared(*extras)


def test_every_dependency_has_a_lower_bound():
    """Which .ci/installs then installs."""
    for line in [*PROJECT["dependencies"], *EXTRAS["deep"]]:
        assert ">=" in {clause.operator for clause in Requirement(line).specifier}, line
