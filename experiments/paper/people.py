"""Section 5: agreement with human judgements, from the `human` experiment."""

from collections.abc import Collection, Sequence
from pathlib import Path

from sips_up.experiments import human
from sips_up.experiments.paper.episodes import DOMAINS
from sips_up.experiments.paper.report import (
    Cell,
    ReportFigure,
    ReportTable,
    Row,
    Section,
    format_fraction,
    group_by_fields,
)

_TITLE = "Human-likeness"
_MISSING_DATA_MESSAGE = (
    "This section needs people's judgements, which sips-up does not ship. Those of Alanqary et al. "
    "(2021) are in the branch project-blocks of github.com/ztangent/Plinf.jl. Lay each stimulus "
    "out as a case with a judgements.csv, as docs/formats.md describes, and give the folder as "
    "--judgements."
)
_DESCRIPTION = (
    "Pearson's r between a method's probabilities and people's, over all goals and judged steps, "
    "with a 95% interval from redrawing whole stimuli. “human” is sips with --agent human, which "
    "was fitted to the stimuli of Alanqary et al. (2021); on those, only cross-validated rows are "
    "out of sample. The best published models were tuned on each domain's own data."
)


def build_section(
    data_directory: Path | None, output_directory: Path, seed: int, slow_methods: Collection[str], folds: int
) -> Section:
    """Return the report section on agreement with people's judgements of goals, for the cases in `data_directory`.

    If `data_directory` is None, the section only says where to get them. `slow_methods` run in addition to
    `human.QUICK_METHODS`, and `folds=0` skips cross-validation. Figures are saved in `output_directory`.
    """
    if data_directory is None:
        return Section(_TITLE, _MISSING_DATA_MESSAGE)
    methods = list(dict.fromkeys((*human.QUICK_METHODS, *slow_methods)))
    study = human.run_study(data_directory, output_directory, methods=methods, folds=folds, seed=seed)
    rows_by_domain = {domain: rows for (domain,), rows in group_by_fields(study.rows, "domain").items()}
    section = Section(_TITLE, _DESCRIPTION, tables={"people": study.rows})
    section.findings = [_format_finding(domain, rows, methods) for domain, rows in rows_by_domain.items()]
    if not folds:
        section.findings.append("Nothing was cross-validated in this run. Add --folds 4.")
    (interval_name, interval_figure), *scatter_figures = study.figures.items()
    section.exhibits.append(ReportFigure(interval_name, "Every method, and variants of “human”.", interval_figure))
    for (domain, rows), (name, figure) in zip(rows_by_domain.items(), scatter_figures, strict=True):
        title = DOMAINS.get(domain, domain)
        caption = f"{title}: a point for each goal at each judged step."
        section.exhibits += [ReportFigure(name, caption, figure), _build_table(title, rows)]
    return section


def _format_finding(domain: str, rows: Sequence[Row], methods: Sequence[str]) -> str:
    """Return a sentence on the correlation of the agent model `human` with people, from the `rows` of `domain`.

    It is compared with the best published correlation, and with that of the best of `methods`.
    """
    r_by_method = {row["method"]: row["r"] for row in rows if row["category"] == "all"}
    published, parts = human.PUBLISHED.get(domain), []
    for name in (name for name in (human.HUMAN, human.HELD_OUT) if name in r_by_method):
        parts.append(f"“{name}” has r {format_fraction(r_by_method[name], digits=3)}")
        if published:
            comparison = "at or above" if r_by_method[name] >= published else "below"
            parts[-1] += f", {comparison} the best published {format_fraction(published, digits=3)}"
    best_method = max(methods, key=lambda name: r_by_method[name] if r_by_method[name] >= -1 else -2)  # NaN ranks last
    parts.append(
        f"the best of the other methods is {best_method}, with {format_fraction(r_by_method[best_method], digits=3)}"
    )
    return f"{DOMAINS.get(domain, domain)}: {'; '.join(parts)}."


def _build_table(title: str, rows: Sequence[Row]) -> ReportTable:
    """Return a collapsed table, captioned `title`, of each Pearson's r in `rows`, by method and stimulus category."""
    table_rows = [
        [Cell(method)]
        + [
            Cell(
                format_fraction(row["r"], digits=3), f"{format_fraction(row['low'])} to {format_fraction(row['high'])}"
            )
            for row in method_rows
        ]
        for (method,), method_rows in group_by_fields(rows, "method").items()
    ]
    header = ["Method", *(name for (name,) in group_by_fields(rows, "category"))]
    return ReportTable(
        f"{title}: r and its interval, by category of stimulus", header, {"": table_rows}, is_collapsed=True
    )
