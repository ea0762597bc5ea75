"""Imports the transformers that `tools/dev test` installs beside build/venv."""

import sys

import pytest

from devtool.wheels import DEPS


def import_transformers():
    for folder in map(str, DEPS.glob("transformers/lib/*/site-packages")):
        if folder not in sys.path:
            sys.path.append(folder)
    return pytest.importorskip("transformers", reason="`tools/dev test python` installs transformers")
