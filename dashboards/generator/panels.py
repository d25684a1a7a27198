"""The few kinds of panel that both dashboards are made of."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, statetimeline
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.builders import timeseries as charts
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
MACHINE_UID, FLEET_UID = "hwmon-machine", "hwmon-fleet"

Panel = TypeVar("Panel", stats.Panel, tables.Panel, charts.Panel, statetimeline.Panel)
Steps = Sequence[tuple[float | None, str]]  # from this value up, this colour; first comes None
Names = Mapping[object, tuple[str, str]]  # for a value, its text and colour
Property = model.DynamicConfigValue

# A missing value can take the first step's colour, so no scale begins green.
PLAIN: Steps = ((None, "text"),)
HEADROOM: Steps = ((None, "red"), (3, "orange"), (10, "green"))
ETA: Steps = ((None, "red"), (120, "orange"), (300, "yellow"))
THROTTLED: Steps = ((None, "text"), (0.0005, "red"))
OF_BASELINE: Steps = ((None, "red"), (0.78, "orange"), (0.87, "green"))
OF_CEILING: Steps = ((None, "orange"), (0.3, "text"))  # no sound machine was seen below this

VERDICTS: Names = {
    0: ("OK", "green"),
    1: ("WARNING", "orange"),
    2: ("CRITICAL", "red"),
    3: ("UNKNOWN", "purple"),
}
SEVERITIES: Names = {
    "info": ("advice", "blue"),
    "warning": ("warning", "orange"),
    "critical": ("critical", "red"),
}
STATES: Names = {
    "ok": ("ok", "green"),
    "unsupported": ("unsupported", "text"),
    "disabled": ("disabled", "text"),
    "denied": ("denied", "orange"),
    "stale": ("stale", "red"),
    "failed": ("failed", "red"),
}


class Line(NamedTuple):
    expr: str
    legend: str
    limit: bool = False  # dashed: what the other lines are to be held against


class Value(NamedTuple):
    """A table's column of numbers."""

    heading: str
    unit: str
    steps: Steps = PLAIN
    highest_first: bool = False


def _thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(value, colour) for value, colour in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def _mappings(names: Names) -> list[model.ValueMapping]:
    options = {
        str(value): model.ValueMappingResult(text, colour, index=index)
        for index, (value, (text, colour)) in enumerate(names.items())
    }
    return [model.ValueMap(options=options)]


def _query(expr: str, ref: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expr).ref_id(ref)


def _framed(panel: Panel, title: str, about: str, width: int, height: int) -> Panel:
    return panel.title(title).description(about).datasource(SOURCE).span(width).height(height)


def stat(
    title: str,
    about: str,
    expr: str,
    unit: str = "none",
    steps: Steps = PLAIN,
    names: Names | None = None,
    empty: str = "no data",
) -> stats.Panel:
    # Instant, or a value that has ceased would be shown as if it were current.
    panel = _framed(stats.Panel(), title, about, 4, 4).with_target(_query(expr).instant())
    missing = model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NULL_AND_NAN, model.ValueMappingResult(empty, "text")
    )
    return (
        panel.unit(unit)
        .thresholds(_thresholds(steps))
        .mappings([*(_mappings(names) if names else ()), model.SpecialValueMap(options=missing)])
        .no_value(empty)
        .graph_mode(style.BigValueGraphMode.NONE)
        .color_mode(style.BigValueColorMode.VALUE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def chart(
    title: str,
    about: str,
    unit: str,
    *lines: Line,
    width: int = 8,
    steps: Steps | None = None,
    empty: str = "Not measured",
) -> charts.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI)
    panel = (
        _framed(charts.Panel(), title, about, width, 7)
        .unit(unit)
        .no_value(empty)
        .show_points(style.VisibilityMode.NEVER)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.display_mode(style.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(style.SortOrder.DESCENDING))
    )
    if unit != "celsius":
        panel.min(0)
    if steps:
        dashed = common.GraphThresholdsStyleConfig().mode(style.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(_thresholds(steps)).thresholds_style(dashed)
    for ref, line in zip("ABCDEF", lines, strict=False):
        panel.with_target(_query(line.expr, ref).range().legend_format(line.legend))
        if line.limit:
            dashes = Property("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
            panel.override_by_query(ref, [dashes, Property("custom.lineWidth", 2)])
    return panel


def verdict_timeline(title: str, about: str, expr: str, legend: str) -> statetimeline.Panel:
    return (
        _framed(statetimeline.Panel(), title, about, 24, 3)
        .with_target(_query(expr).range().legend_format(legend))
        .unit("none")
        .mappings(_mappings(VERDICTS))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("gray"))
        .merge_values(True)
        .legend(common.VizLegendOptions().show_legend(False))
    )


def _to_machine() -> Property:
    url = (
        f"/d/{MACHINE_UID}?var-instance=${{__value.text}}"
        "&${datasource:queryparam}&${__url_time_range}"
    )
    return Property("links", [{"title": "Open this machine", "url": url}])


def table(
    title: str,
    about: str,
    expr: str,
    columns: Mapping[str, str],
    value: Value | None = None,
    width: int = 12,
    height: int = 8,
    empty: str = "None",
) -> tables.Panel:
    """`columns` gives, in order, the heading of each label that `expr` keeps."""
    organize = {
        "excludeByName": {"Time": True, "Value": value is None},
        "indexByName": {name: index for index, name in enumerate((*columns, "Value"))},
    }
    panel = (
        _framed(tables.Panel(), title, about, width, height)
        .with_target(_query(expr).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig("organize", options=organize))
        .unit("string")
        .no_value(empty)
    )
    coloured = Property("custom.cellOptions", {"type": "color-text"})
    special = {
        "instance": [_to_machine()],
        "severity": [Property("mappings", _mappings(SEVERITIES)), coloured],
        "state": [Property("mappings", _mappings(STATES)), coloured],
    }
    for label, heading in columns.items():
        panel.override_by_name(label, [Property("displayName", heading), *special.get(label, ())])
    if value:
        scale = Property("thresholds", _thresholds(value.steps).build())
        naming = Property("displayName", value.heading)
        panel.override_by_name("Value", [naming, Property("unit", value.unit), scale, coloured])
        order = common.TableSortByFieldState().display_name(value.heading)
        panel.sort_by([order.desc(value.highest_first)])
    return panel


def label_variable(label: str, title: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(SOURCE)
        .query(f"label_values(hwmon_build_info, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def incidents(name: str, colour: str, selector: str) -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name(name)
        .datasource(SOURCE)
        .enable(True)
        .icon_color(colour)
        .expr(f"hwmon_finding{{{selector}}}")
        .step("10s")
        .title_format("{{id}}")
        .text_format("{{instance}} {{subject}}")
        .tag_keys("severity")
    )


def board(title: str, uid: str, about: str, other: tuple[str, str]) -> dashboard.Dashboard:
    """`other` is the title and uid of the dashboard to link to."""
    link = (
        dashboard.DashboardLink(other[0])
        .type(model.DashboardLinkType.LINK)
        .icon("dashboard")
        .url(f"/d/{other[1]}?${{datasource:queryparam}}")
        .keep_time(True)
    )
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(about)
        .tags(["hwmon"])
        .editable()
        .timezone("browser")
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(link)
        .with_variable(source)
    )
