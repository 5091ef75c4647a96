"""The one thing that setup.cfg cannot say: lessons/ is installed inside the package, for `minidl course` to copy."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["minidl*"]), "minidl.lessons"],
    package_dir={"minidl": "minidl", "minidl.lessons": "lessons"},
)
