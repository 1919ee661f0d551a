"""A run as a notebook shows it."""

from frcnn.display.markdown import cell, code, embedded, listed
from frcnn.display.tables import table
from frcnn.evaluation.report import WITHOUT_NEAR_COPIES, Metrics, format_score
from frcnn.runs.folder import RunFolder
from frcnn.settings.config import Config

_HEADLINE = ("AP", "AP50", "AP75", "APsmall", "APmedium", "APlarge", "AR100")


def summary(run: RunFolder, settings: Config) -> str:
    """Markdown, with its pictures inside it."""
    facts = [
        f"Backbone: {code(settings.model.backbone)}",
        f"Method: {code(settings.method.name) if settings.method.name else 'plain Faster R-CNN'}",
        f"Gradient through proposals: {code(settings.gradient.rule)}",
        f"Steps: {run.last_logged_step():,} of {settings.train.steps or 0:,}",
    ]
    paragraphs = [f"**The run {code(str(run))} is {run.status}.**", listed(facts)]
    if run.status == "finished":
        paragraphs += _scores(run.metrics())
    paragraphs += [embedded(path.stem, path) for path in run.figures()]
    return "\n\n".join(paragraphs)


def _scores(metrics: Metrics) -> list[str]:
    overall = [format_score(metrics[key]) for key in _HEADLINE]
    by_class = [
        [cell(name), f"{row['boxes']:,}", format_score(row["AP"]), format_score(row["AP50"])]
        for name, row in metrics["per_class"].items()
    ]
    tables = [table(_HEADLINE, [overall], "pipe"), table(["Class", "Boxes", "AP", "AP50"], by_class, "pipe")]
    if rest := metrics.get(WITHOUT_NEAR_COPIES):
        tables.insert(
            1,
            f"AP is {format_score(rest['AP'])} on the {rest['images']:,} images "
            "without a near copy in training.",
        )
    return tables
