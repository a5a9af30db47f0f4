"""What experiments/ keeps is what today's code makes from the kept records."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from experiments import keep


def thumbnail(path):
    """Small enough that another version of Matplotlib, or of a font, draws much the same."""
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((48, 48), Image.Resampling.BOX), float)


@pytest.mark.slow
@pytest.mark.parametrize("kept", keep.recorded(), ids=lambda folder: folder.name)
def test_a_kept_folder_is_what_its_record_gives(kept):
    """If this fails after a change that was meant, run `make kept`."""
    with keep.remade(kept) as files:
        assert {path.name for path in kept.iterdir()} == {*files, keep.RECORD}
        for name, path in files.items():
            if name.endswith(".csv"):
                pd.testing.assert_frame_equal(
                    pd.read_csv(path), pd.read_csv(kept / name), rtol=1e-4, obj=name
                )
            elif name.endswith(".png"):
                assert np.abs(thumbnail(path) - thumbnail(kept / name)).mean() < 1.5, name
            else:
                assert path.read_text() == (kept / name).read_text()
