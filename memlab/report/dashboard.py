"""A W&B workspace whose panels match what a folder's runs logged."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from memlab.errors import SettingError
from memlab.report.tracking import check_login
from memlab.results.store import write_atomically
from memlab.results.tables import Tables

MAX_PANELS = 24  # in a section


@dataclass(frozen=True)
class Panel:
    """A plot of logged keys."""

    section: str
    title: str
    x: str
    y: tuple[str, ...]
    log_y: bool = False
    of_summaries: bool = False  # a point for each job, not a line of each job's history


def build(results: Tables, wanted: Iterable[Panel], entity: str, project: str) -> Any:
    """The workspace: the folder's figures, then the panels that its studies ask for."""
    try:
        from wandb_workspaces import workspaces
        from wandb_workspaces.reports import v2 as panels
    except ImportError as error:
        raise SettingError("dashboard: needs wandb-workspaces, the `dashboard` extra") from error

    figures = sorted(path.stem for path in results.folder.glob("figures/*.png"))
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
            plot = panels.LinePlot(title=panel.title, x=panel.x, y=[*panel.y], log_y=panel.log_y)
        sections.setdefault(panel.section, []).append(plot)

    groups = {
        c.manifest.sweep or results.folder.resolve().name for c in results.configurations.values()
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"memlab: {', '.join(sorted(groups))}",
        sections=[
            workspaces.Section(name=name, panels=shown[:MAX_PANELS], is_open=True)
            for name, shown in sections.items()
            if shown
        ],
        runset_settings=workspaces.RunsetSettings(
            filters=[workspaces.Metric("Group").isin(sorted(groups))]
        ),
    )


def publish(results: Tables, wanted: Iterable[Panel], entity: str | None, project: str) -> None:
    """Writes dashboard.json and, given an entity, saves the workspace on the W&B server."""
    if entity:
        check_login(f"logger.entity={entity}")
    workspace = build(results, wanted, entity or "", project)
    path = results.folder / "dashboard.json"
    spec = workspace._to_model().spec.model_dump_json(by_alias=True, exclude_none=True)
    write_atomically(path, spec.encode(), durable=False)
    if entity:
        print(workspace.save().url)
    else:
        print(f"Wrote {path}. Add logger.entity=NAME to save the workspace to W&B.")
