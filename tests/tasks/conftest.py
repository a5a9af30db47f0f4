import pytest

from memlab.tasks.file import FileTask


@pytest.fixture
def task_of(tmp_path):
    def make(content, validation=None, name="data", **more):
        for key, file, text in (("path", name, content), ("validation_path", "valid", validation)):
            if text is not None:
                (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
                more[key] = str(tmp_path / file)
        return FileTask(**more)

    return make
