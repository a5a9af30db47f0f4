import json

import pytest

from tests.pretrained import tiny


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def facts(tmp_path_factory):
    """The settings of a task with `tiny.FACTS`."""
    path = tmp_path_factory.mktemp("facts") / "facts.jsonl"
    path.write_text("\n".join(json.dumps({"input": a, "target": b}) for a, b in tiny.FACTS.items()))
    return f"task=file task.path={path}"
