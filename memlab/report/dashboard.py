"""A W&B workspace whose panels match what a folder's runs logged."""

from typing import Any

from memlab.errors import SettingError
from memlab.report.tracking import check_login
from memlab.results.folder import Results
from memlab.results.store import write_atomically
from memlab.studies.crossing import SPLITS

MAX_PANELS = 24  # in a section


def build(results: Results, entity: str, project: str) -> Any:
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
    if "thresholds" in results.measured:
        thresholds = results.thresholds
        sections["Thresholds"] = [
            panels.ScatterPlot(
                title=f"Each job's mean threshold against {name}",
                x=panels.SummaryMetric(key),
                y=panels.SummaryMetric("threshold_mean"),
            )
            for name, key in (("depth", "num_layers"), ("heads", "num_heads"))
            if f"model.{key}" in thresholds and thresholds[f"model.{key}"].notna().any()
        ]
    searches = [c for c in results.configurations.values() if not c.manifest.sizes]
    sections["Probes"] = [
        panels.LinePlot(
            title=f"Sizes tried, seed {seed}",
            x=f"seed_{seed}/probe",
            y=[f"seed_{seed}/size"],
            log_y=True,
        )
        for seed in sorted({trace.run.seed for c in searches for trace in c.traces if trace.trials})
    ]
    if "curves" in results.measured:
        sections["Accuracy"] = [
            panels.LinePlot(
                title=f"Exact match, N = {size}, seed {seed}",
                x=f"size_{size}/seed_{seed}/updates",
                y=[f"size_{size}/seed_{seed}/{s}" for s in SPLITS if s in run and run[s].count()],
            )
            for (seed, size), run in results.measured["curves"].groupby(["seed", "size"])
        ]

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


def publish(results: Results, entity: str | None, project: str) -> None:
    """Writes dashboard.json and, given an entity, saves the workspace on the W&B server."""
    if entity:
        check_login(f"logger.entity={entity}")
    workspace = build(results, entity or "", project)
    path = results.folder / "dashboard.json"
    spec = workspace._to_model().spec.model_dump_json(by_alias=True, exclude_none=True)
    write_atomically(path, spec.encode(), durable=False)
    if entity:
        print(workspace.save().url)
    else:
        print(f"Wrote {path}. Add logger.entity=NAME to save the workspace to W&B.")
