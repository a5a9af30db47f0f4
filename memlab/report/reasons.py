"""The words for each `reason` that a table gives for an undecided result."""

REASONS = {
    "range": "the sizes tried do not bracket the critical size",
    "censored": "too many runs are censored",
    "coarse": "evaluations are too coarse",
    "seeds": "there are too few seeds",
    "level": "the level is met before training",
}
THRESHOLD_REASONS = REASONS | {
    "censored": "too many searches stopped at study.max_size",
    "coarse": "study.resolution is too coarse",
    "level": "not even the smallest size was fitted",
}
N50_REASONS = THRESHOLD_REASONS | {
    "range": "the model fits even study.max_size",
    "seeds": "there are too few trials",
}
