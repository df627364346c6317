"""The few kinds of panel and variable that the dashboards are made of, in Grafana's Foundation SDK."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries, trend
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueTextMode, VisibilityMode
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    DataSourceRef,
    DataTransformerConfig,
    VariableRefresh,
    VariableSort,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "evalrun"


def board(uid: str, title: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink(TAG).type(DashboardLinkType.DASHBOARDS).tags([TAG]).keep_time(True)
    return (
        dashboard.Dashboard(f"evalrun / {title}")
        .uid(f"evalrun-{uid}")
        .tags([TAG])
        .link(others)
        .refresh("1m")
        .time("now-24h", "now")
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    )


def choice(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def several(label: str, series: str) -> dashboard.QueryVariable:
    """All also matches a missing label, and so the runs of no fleet."""
    return choice(label, series).multi(True).include_all(True).all_value(".*")


def _query(name: str, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(name).expr(expression).datasource(SOURCE)


def _step(kind: str, **options: object) -> DataTransformerConfig:
    return DataTransformerConfig(id_val=kind, options=options)


def _legend() -> common.VizLegendOptions:
    return common.VizLegendOptions().show_legend(True)


def number(title: str, expression: str, unit: str = "short", name: str = "") -> stat.Panel:
    """With `name`, the panel shows that label in place of the value."""
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(_query("A", expression).instant().legend_format(name))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(BigValueTextMode.NAME if name else BigValueTextMode.VALUE)
        .color_mode(BigValueColorMode.NONE)
        .unit(unit)
        .span(6)
        .height(4)
    )


def graph(title: str, lines: dict[str, str], unit: str = "short") -> timeseries.Panel:
    queries = [
        _query(f"Q{index}", expression).range().legend_format(legend)
        for index, (legend, expression) in enumerate(lines.items())
    ]
    return timeseries.Panel().title(title).datasource(SOURCE).targets(queries).legend(_legend()).unit(unit)


def table(title: str, columns: dict[str, str], sort_by: str | None = None) -> tables.Panel:
    """One column for each query. Samples with the same labels share a row."""
    queries = [_query(name, text).instant().format(PromQueryFormat.TABLE) for name, text in columns.items()]
    names = {f"Value #{name}": name for name in columns} | {"Value": next(iter(columns))}
    order = [common.TableSortByFieldState().display_name(sort_by).desc(True)] if sort_by else []
    return (
        tables.Panel()
        .title(title)
        .datasource(SOURCE)
        .targets(queries)
        .with_transformation(_step("merge"))
        .with_transformation(_step("organize", excludeByName={"Time": True}, renameByName=names))
        .sort_by(order)
        .span(24)
    )


def curve(title: str, expression: str) -> trend.Panel:
    """A line for each model, against the label `step`. The panel wants one table, sorted by it."""
    lines = f'max by (line, step) (label_join({expression}, "line", "/", "namespace", "fleet", "model"))'
    matrix = {"rowField": "step", "columnField": "line", "valueField": "Value", "emptyValue": "null"}
    steps = "step\\line"  # Grafana's name for the matrix's first column
    as_number = {"targetField": steps, "destinationType": "number"}
    return (
        trend.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(_query("A", lines).instant().format(PromQueryFormat.TABLE))
        .with_transformation(_step("groupingToMatrix", **matrix))
        .with_transformation(_step("convertFieldType", conversions=[as_number]))
        .with_transformation(_step("sortBy", sort=[{"field": steps}]))
        .x_field(steps)
        .show_points(VisibilityMode.ALWAYS)
        .span_nulls(True)
        .legend(_legend())
        .span(24)
    )
