from memlab.logs.curves import read_curves
from memlab.logs.options import checked_columns, checked_options


def read(*paths, columns=None, **options):
    return read_curves(paths, checked_columns(columns or {}), checked_options(options))


def rows(*paths, **options):
    curves = read(*paths, **options)
    return curves[["size", "seed", "updates", "val"]].astype(object).to_numpy().tolist()
