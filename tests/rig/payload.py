"""hwmon as the guest gets it: a freshly built wheel, unpacked beside its dependencies."""

import compileall
import shutil
import subprocess
import sys
import tarfile
from importlib import metadata

from packaging.requirements import Requirement

from tests.support.tools import REPOSITORY

_SOURCES = ("hwmon", "collectors", "native", "dashboards", "systemd")


def _install_wheel(scratch, target, checkout):
    """Built from a copy, so that nothing is left in the checkout."""
    source = scratch / "source"
    leavings = shutil.ignore_patterns("__pycache__", "*.so")
    for name in _SOURCES:
        shutil.copytree(checkout / name, source / name, symlinks=True, ignore=leavings)
    for name in ("pyproject.toml", "README.md", "MANIFEST.in"):
        shutil.copy(checkout / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", scratch, source], check=True)
    (wheel,) = scratch.glob("*.whl")
    shutil.unpack_archive(wheel, target, "zip")


def _copy_dependencies(distribution, target):
    """This environment's own copies, which are pure Python, abi3, or have a pure fallback."""
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        dependency = metadata.distribution(requirement.name)
        for file in dependency.files:
            if ".." not in file.parts and file.suffix != ".pyc":
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), target / file)
        _copy_dependencies(dependency, target)


def _roots(member):
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    member.mode = 0o755 if member.isdir() else 0o644
    return member


def pack(scratch, archive, checkout=REPOSITORY):
    """Write a tar file to unpack in a site-packages."""
    target = scratch / "site-packages"
    _install_wheel(scratch, target, checkout)
    _copy_dependencies(metadata.Distribution.at(next(target.glob("*.dist-info"))), target)
    # Compiling is ten times slower in the guest. Another version's bytecode is merely ignored.
    compileall.compile_dir(target, quiet=2)
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(target, ".", filter=_roots)
