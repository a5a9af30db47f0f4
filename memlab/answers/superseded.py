"""Finds the configurations that a later command has run again with more budget or finer steps."""

from memlab.answers.tables import Tables

BUDGETS = ("protocol.max_updates", "protocol.max_epochs")
RAISED = (*BUDGETS, "study.max_size")  # more of these, or less of those, measures better
LOWERED = ("protocol.eval_every", "study.resolution")


def superseded(results: Tables) -> set[str]:
    """Two values that one command sweeps are alternatives, so neither supersedes the other."""
    if len(results.configurations) < 2:
        return set()
    settings = results.settings.astype(object).loc[list(results.configurations)]
    signs = {key: 1 if key in RAISED else -1 for key in (*RAISED, *LOWERED) if key in settings}
    merit = settings[list(signs)].astype("Float64").fillna(0) * list(signs.values())
    rest = settings.drop(columns=[*signs, "sweep"], errors="ignore").map(str)
    commands = {key: set(each.commands) for key, each in results.configurations.items()}
    found = set()
    for _, alike in merit.groupby(rest.agg("\n".join, axis=1)):
        for key in alike.index if len(alike) > 1 else ():
            gains = alike - alike.loc[key]
            better = alike.index[(gains >= 0).all(axis=1) & (gains > 0).any(axis=1)]
            if any(not commands[key] & commands[other] for other in better):
                found.add(key)
    return found
