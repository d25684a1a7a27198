"""When to restart a server. A pure state machine: it reads no clock and touches no process."""

import signal
from dataclasses import dataclass, replace
from enum import Enum

from hwmon.config.settings import Supervision

SETTLED_SECONDS = 10.0  # a program that never answers HTTP has started once it has lived this long
START_SECONDS = 15.0  # for a started unit to show a process
MAX_FAILED_STARTS = 3
NOT_EXECUTABLE = 127  # a shell's status for a missing program; trying again cannot help
MAX_RELEASE_SECONDS = 120.0
MAX_BACK_OFF_SECONDS = 60.0
BACK_OFF_MEMORY_SECONDS = 600.0


class Action(Enum):
    START = "start"
    TERMINATE = "terminate"
    TERMINATE_AGAIN = "terminate again"
    KILL = "kill"


@dataclass(frozen=True)
class Observation:
    now: float
    instance: int | None  # the server's process, if it has one
    exit_status: int | None = None  # of the last one, where known; negative for a signal
    remnants: bool = False  # other processes of its tree
    released: bool = True  # its port and memory
    up: bool = False
    answering: bool = False
    hung: bool = False
    off_gpu: bool = False
    throttling: bool = False
    stopped_on_purpose: bool = False
    in_other_hands: bool = False  # systemd is starting or stopping it


@dataclass(frozen=True)
class State:
    # starting, running, stopping, releasing, waiting, exhausted, stopped, failed or finished
    phase: str = "starting"
    since: float = 0.0
    instance: int | None = None
    answered: bool = False
    reason: str = ""  # for the restart under way: exited, hung or off_gpu
    signals: int = 0
    failed_starts: int = 0
    has_run: bool = False  # any instance, since hwmon started
    finished: bool = False
    restarts: tuple[float, ...] = ()

    def to(self, phase: str, now: float) -> "State":
        return replace(self, phase=phase, since=now)


Step = tuple[State, Action | None]


def step(state: State, seen: Observation, limits: Supervision) -> Step:
    recent = tuple(time for time in state.restarts if seen.now - time < limits.restart_window)
    state = replace(state, restarts=recent)
    if seen.instance is not None and seen.instance != state.instance:
        # systemd carries a restart through by itself once hwmon has asked for it.
        ours = state.phase in ("stopping", "releasing") and state.reason != "exited"
        state = _charge(state, seen.now) if ours else state
        return _begin(state, seen.now, seen.instance), None
    if state.phase == "stopping":
        return _stopping(state, seen, limits)
    if seen.stopped_on_purpose:
        return (state if state.phase == "stopped" else state.to("stopped", seen.now)), None
    if seen.in_other_hands:
        return state, None
    if state.phase in ("starting", "running", "stopped"):
        return _alive(state, seen, limits) if seen.instance else _died(state, seen)
    if state.phase == "releasing":
        return _releasing(state, seen, limits), None
    if state.phase in ("waiting", "exhausted"):
        return _waiting(state, seen, limits)
    return state, None


def _begin(state: State, now: float, instance: int | None) -> State:
    return replace(state.to("starting", now), instance=instance, answered=False, signals=0)


def _charge(state: State, now: float) -> State:
    return replace(state, restarts=(*state.restarts, now))


def _alive(state: State, seen: Observation, limits: Supervision) -> Step:
    state = replace(state, answered=state.answered or seen.answering)
    settled = seen.up and seen.now - state.since >= SETTLED_SECONDS
    if state.phase != "running" and (seen.answering or settled):
        state = replace(state.to("running", seen.now), failed_starts=0, has_run=True)
    reason = "hung" if seen.hung else "off_gpu" if seen.off_gpu and limits.restart_off_gpu else ""
    # Throttled memory can look like a hang, and a restart would only hide it. Nor is a server
    # stopped that could not be started again.
    if not reason or seen.throttling or len(state.restarts) >= limits.max_restarts:
        return state, None
    return replace(state.to("stopping", seen.now), reason=reason, signals=1), Action.TERMINATE


def _died(state: State, seen: Observation) -> Step:
    never_appeared = state.instance is None and seen.exit_status is None
    if never_appeared and seen.now - state.since < START_SECONDS:
        return state, None
    killed = seen.exit_status in (-signal.SIGKILL, -signal.SIGTERM)
    failures = state.failed_starts + (state.phase != "running" and not killed)
    hopeless = seen.exit_status == NOT_EXECUTABLE and not state.has_run
    state = replace(
        state.to("stopping", seen.now),
        reason="exited",
        signals=1,
        finished=seen.exit_status == 0 and not state.answered,
        failed_starts=MAX_FAILED_STARTS if hopeless else failures,
    )
    return state, Action.TERMINATE if seen.remnants else None


def _stopping(state: State, seen: Observation, limits: Supervision) -> Step:
    if seen.instance is None and not seen.remnants:
        return state.to("releasing", seen.now), None
    if seen.now - state.since < limits.stop_timeout:
        return state, None
    # SIGKILL is repeated, for workers forked meanwhile; freeing pinned memory takes a while.
    action = Action.TERMINATE_AGAIN if state.signals == 1 else Action.KILL
    return replace(state, since=seen.now, signals=state.signals + 1), action


def _releasing(state: State, seen: Observation, limits: Supervision) -> State:
    if state.finished:
        return state.to("finished", seen.now)
    # Whoever has just typed a bad command is told now, not when the budget next allows a try.
    last_try = not state.has_run and (limits.dry_run or len(state.restarts) >= limits.max_restarts)
    if state.failed_starts >= (1 if last_try else MAX_FAILED_STARTS):
        return state.to("failed", seen.now)
    if seen.released or seen.now - state.since >= MAX_RELEASE_SECONDS:
        return state.to("waiting", seen.now)
    return state


def _waiting(state: State, seen: Observation, limits: Supervision) -> Step:
    if len(state.restarts) >= limits.max_restarts:
        return (state if state.phase == "exhausted" else state.to("exhausted", seen.now)), None
    lately = sum(seen.now - time < BACK_OFF_MEMORY_SECONDS for time in state.restarts)
    if seen.now - state.since < min(2**lately, MAX_BACK_OFF_SECONDS):
        return state, None
    return _begin(_charge(state, seen.now), seen.now, None), Action.START
