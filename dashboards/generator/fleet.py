"""Many machines: who is throttling, who will be next, who is slow, and who cannot see."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.models.dashboard import VariableOption

from . import panels
from .panels import Line, Value, chart, stat, table

JOB = 'job=~"$job"'


def now(metric: str, *matchers: str) -> str:
    return f"hwmon_{metric}{{{', '.join((JOB, *matchers))}}}"


def lately(metric: str) -> str:
    """For a speed, which is absent between the requests of one incident."""
    return f"max by (instance, server) (last_over_time({now(metric)}[5m]))"


THROTTLING = now("finding", 'id="dimm_throttling"')
HEATING = now("finding", 'id="dimm_heating"')
SLOW = now("finding", 'id="decode_slow"', 'severity="warning"')
DOWN = f"up{{{JOB}}} == 0"
HEADROOM = f"{now('dimm_throttle_point_celsius')} - {now('dimm_temperature_celsius')}"
SPEED, BASELINE = "server_decode_tokens_per_second", "server_decode_baseline_tokens_per_second"
NO_TEMPERATURE = f"unless on (instance) {now('dimm_temperature_celsius')}"
MACHINE = {"instance": "Machine"}


def fleet() -> Dashboard:
    about = "Which machines lose inference speed to hot DIMMs or to other faults, or soon will."
    # With no value of its own, All stands for the jobs listed, so `up` is only hwmon's targets'.
    job = panels.label_variable("job", "Job").multi(True).include_all(True)
    board = (
        panels.board("hwmon: fleet", panels.FLEET_UID, about, ("Machine", panels.MACHINE_UID))
        .with_variable(job.current(VariableOption(True, ["All"], ["$__all"])))
        .annotation(panels.incidents("Critical", "red", f'{JOB}, severity="critical"'))
    )
    for section in (_counts, _heat, _speed, _sight):
        section(board)
    return board


def _counts(board: Dashboard) -> None:
    answering = f"count(count by (instance) ({now('build_info')}))"
    board.with_row(Row("Machines"))
    board.with_panel(stat("Answering", "Machines whose hwmon was scraped.", answering))
    for title, about, expr, colour in (
        ("Throttling", "Machines whose memory controller is throttling.", THROTTLING, "red"),
        (
            "Heating",
            "Machines with a DIMM near its throttle point, or minutes from it, not yet throttling.",
            f"{HEATING} unless on (instance) {THROTTLING}",
            "orange",
        ),
        ("Slow", "Machines below their baseline, not because of the workload.", SLOW, "orange"),
        (
            "No DIMM temperature",
            "Machines that can give no warning before they throttle.",
            f"{now('build_info')} {NO_TEMPERATURE}",
            "purple",
        ),
        ("Down", "Targets whose hwmon does not answer.", DOWN, "red"),
    ):
        # Zero only where there is a target to count: an empty Prometheus is not a healthy fleet.
        count = f"count(count by (instance) ({expr})) or 0 * {answering}"
        board.with_panel(stat(title, about, count, steps=((None, "text"), (1, colour))))


def _heat(board: Dashboard) -> None:
    soonest = f"min by (instance, dimm) ({now('dimm_throttle_eta_seconds')})"
    board.with_row(Row("Heat"))
    board.with_panel(
        table(
            "Who is throttling",
            "The worst channel's share of lost cycles, at its highest in the last 2 minutes.",
            f"max by (instance) (max_over_time({now('imc_throttled_ratio')}[2m])) "
            f"and on (instance) {THROTTLING}",
            MACHINE,
            Value("Cycles lost", "percentunit", panels.THROTTLED, highest_first=True),
            width=8,
        )
    ).with_panel(
        table(
            "Who will be next",
            "Machines forecast to reach the throttle point within half an hour, soonest first.",
            f"bottomk by (instance) (1, {soonest}) unless on (instance) {THROTTLING}",
            MACHINE | {"dimm": "DIMM"},
            Value("Throttling in", "s", panels.ETA),
            width=8,
        )
    ).with_panel(
        table(
            "Least headroom",
            "The ten machines closest to their throttle point, whether climbing or level.",
            f"bottomk(10, min by (instance) ({HEADROOM}))",
            MACHINE,
            Value("Headroom", "celsius", panels.HEADROOM),
            width=8,
            empty="Not measured",
        )
    ).with_panel(
        chart(
            "Headroom over time",
            "The median machine, and each one while it is within 10 °C of its throttle point. "
            "If all fall together, look at the room.",
            "celsius",
            Line(f"min by (instance) ({HEADROOM}) < 10", "{{instance}}"),
            Line(f"quantile(0.5, min by (instance) ({HEADROOM}))", "median", limit=True),
            width=12,
            steps=((None, "transparent"), (0, "red")),
        )
    ).with_panel(
        chart(
            "Throttled share over time",
            "The worst channel of each machine that lost memory cycles.",
            "percentunit",
            Line(f"max by (instance) ({now('imc_throttled_ratio')}) > 0", "{{instance}}"),
            width=12,
            empty="No throttling seen",
        )
    )


def _speed(board: Dashboard) -> None:
    causes = f"max by (instance, server, cause) ({now('decode_slow_cause_info')})"
    faults = now("finding", 'severity!="info"')
    board.with_row(Row("Speed and findings"))
    board.with_panel(
        table(
            "Who is slow, and why",
            "Speed over the machine's own baseline. The causes context_depth, draft_acceptance, "
            "cache_misses and concurrency lie in the workload, and are no fault.",
            f"{causes} * on (instance, server) group_left () "
            f"({lately(SPEED)} / {lately(BASELINE)})",
            MACHINE | {"server": "Server", "cause": "Cause"},
            Value("Of baseline", "percentunit", panels.OF_BASELINE),
        )
    ).with_panel(
        table(
            "Open findings",
            "Every warning and critical finding. Advice is on each machine's dashboard.",
            f"count by (instance, severity, id) ({faults})",
            MACHINE | {"severity": "Severity", "id": "Finding"},
            Value("Places", "none", highest_first=True),
        )
    ).with_panel(
        table(
            "Who is furthest below their ceiling",
            "The ten servers with the least speed for their model's bytes and their bandwidth. "
            "Sound machines reach 40 to 90%. `hwmon explain` there says what would gain.",
            f"bottomk(10, {lately('server_ceiling_share_ratio')})",
            MACHINE | {"server": "Server"},
            Value("Of ceiling", "percentunit", panels.OF_CEILING),
            empty="Not measured",
        )
    ).with_panel(
        table(
            "Who has crashed",
            "Deaths of a server in the last day, whether or not it came back.",
            f"round(sum by (instance, server) (increase({now('server_crashes_total')}[1d]))) > 0",
            MACHINE | {"server": "Server"},
            Value("Crashes", "none", highest_first=True),
        )
    )


def _sight(board: Dashboard) -> None:
    registers = now("collector_state", 'collector="dimm"')
    broken = now("collector_state", 'state=~"failed|stale|denied"')
    board.with_row(Row("Blind spots"))
    board.with_panel(
        table(
            "Who cannot see their DIMMs",
            "No source gives a temperature. The state is that of the controller's registers: "
            "denied needs privileges, unsupported needs module sensors or a BMC.",
            f"max by (instance, state) ({registers}) {NO_TEMPERATURE}",
            MACHINE | {"state": "Registers"},
            width=8,
        )
    ).with_panel(
        table(
            "Sources in trouble",
            "Failed, stale or denied. `hwmon check` on the machine gives the reason and remedy.",
            f"max by (instance, collector, state) ({broken})",
            MACHINE | {"collector": "Source", "state": "State"},
            width=8,
        )
    ).with_panel(
        table(
            "Who does not answer",
            "The scrape fails: the machine or hwmon is down, or hwmon's sampling has stalled.",
            f"max by (instance) ({DOWN})",
            MACHINE,
            width=8,
        )
    )
