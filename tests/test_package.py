"""Contents of the sdist and the wheel."""

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]
NEW_FILES = [
    "dotmo/new/__init__.py",
    "dotmo/new/deeper/no_init.py",
    "dotmo/new/v1.0/table.bin",
    "dotmo/weights/new.onnx",
    "conf/new-group/inner/choice.yaml",
]


@pytest.mark.slow
def test_build_wheel_contains_exactly_the_package_files():
    source = Path("source")
    for directory_name in ("dotmo", "conf"):
        shutil.copytree(
            REPOSITORY_ROOT / directory_name,
            source / directory_name,
            ignore=shutil.ignore_patterns("__pycache__", ".*"),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    for name in NEW_FILES:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    source_files = {path.relative_to(source).as_posix() for path in source.glob("*/**/*") if path.is_file()}
    (source / "dotmo/new/__pycache__").mkdir()
    (source / "dotmo/new/__pycache__/kernel.nbi").touch()

    # This builds the wheel from the sdist, so it checks both.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source], check=True)
    with ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel_files = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert wheel_files == {f"dotmo/{name}" if name.startswith("conf/") else name for name in source_files}
