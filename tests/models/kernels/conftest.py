import os
import shlex
import shutil

import pytest


@pytest.fixture(scope="session", autouse=True)
def compiler():
    command = os.environ.get("CXX") or "c++"
    if not shutil.which(shlex.split(command)[0]):
        pytest.skip("no C++ compiler")
    return command
