"""Rules for the package's files that the check on its layers does not cover."""

import re
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "cbir_dist"
FILES = {file.relative_to(PACKAGE).as_posix(): file for file in PACKAGE.rglob("*.py")}
#: Names that mean the same wherever they are: an interface, a Dask graph, a descriptor's part.
SAME_MEANING = {
    "__init__.py",
    "base.py",
    "protocol.py",
    "parquet.py",
    "descriptor.py",
    "graph.py",
    "network.py",
    "weights.py",
}
#: These expose a feature, so they may name a file after it.
FRONT_ENDS = ("cli/", "web/")


def test_no_two_files_have_one_name_and_different_meanings():
    places = defaultdict(list)
    for path, file in FILES.items():
        exposes_the_api = path.startswith(FRONT_ENDS) and f"api/{file.name}" in FILES
        if file.name not in SAME_MEANING and not exposes_the_api:
            places[file.name].append(path)
    assert [paths for paths in places.values() if len(paths) > 1] == []


def test_numba_is_imported_in_three_files():
    """So that a new release of it can break only these."""
    imports = re.compile(r"""(from |import |import_module\(")(numba|llvmlite)\b""")
    users = {path for path, file in FILES.items() if imports.search(file.read_text("utf-8"))}
    assert users == {"jit.py", "metrics/lanes.py", "startup.py"}
