"""A W&B workspace whose panels match what a folder's runs logged."""

from collections.abc import Iterable
from typing import Any

from wandb_workspaces import expr, workspaces
from wandb_workspaces.reports import v2 as panels

from memlab.answers.statements import Panel
from memlab.answers.tables import Tables
from memlab.errors import MemlabError
from memlab.report.logger_base import figures_to_log, one_line
from memlab.report.weights_and_biases import check_login
from memlab.store.files import write_atomically

PANELS_PER_SECTION = 24  # in a section
RUNS_PER_PANEL = 100  # in a panel; W&B's own default is ten


def build(results: Tables, wanted: Iterable[Panel], entity: str, project: str) -> Any:
    """The workspace: the folder's figures, then the panels that its studies ask for."""
    figures = [path.stem for path in figures_to_log(results.folder)]
    sections: dict[str, list[Any]] = {
        "Summary": [
            panels.MediaBrowser(title=name.replace("_", " "), media_keys=[f"figures/{name}"])
            for name in figures
        ]
    }
    for panel in dict.fromkeys(wanted):
        if panel.of_summaries:
            x, y = panels.SummaryMetric(panel.x), panels.SummaryMetric(panel.y[0])
            plot: Any = panels.ScatterPlot(title=panel.title, x=x, y=y)
        else:
            plot = panels.LinePlot(
                title=panel.title,
                x=panel.x,
                y=[*panel.y],
                log_y=panel.log_y,
                max_runs_to_show=RUNS_PER_PANEL,
            )
        sections.setdefault(panel.section, []).append(plot)

    groups = {
        c.manifest.sweep or results.folder.resolve().name for c in results.configurations.values()
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"memlab: {', '.join(sorted(groups))}",
        sections=[
            workspaces.Section(name=name, panels=shown[:PANELS_PER_SECTION], is_open=True)
            for name, shown in sections.items()
            if shown
        ],
        settings=workspaces.WorkspaceSettings(max_runs=RUNS_PER_PANEL),
        runset_settings=workspaces.RunsetSettings(
            filters=expr.And(workspaces.Metric("Group").isin(sorted(groups)))
        ),
    )


def publish(results: Tables, wanted: Iterable[Panel], entity: str | None, project: str) -> None:
    """Writes dashboard.json and, given an entity, saves the workspace on the W&B server."""
    host = check_login(f"logger.entity={entity}") if entity else None
    workspace = build(results, wanted, entity or "", project)
    path = results.folder / "dashboard.json"
    spec = workspace._to_model().spec.model_dump_json(by_alias=True, exclude_none=True)
    write_atomically(path, spec.encode(), durable=False)
    if not entity:
        print(f"Wrote {path}. Add logger.entity=NAME to save the workspace to W&B.")
        return
    try:
        print(workspace.save().url)
    except Exception as error:  # W&B's errors have no common base
        raise MemlabError(f"dashboard: {host} did not save it: {one_line(error)}") from error
