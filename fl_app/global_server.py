"""The global server's rounds, from the checkpoint to the last. Only the Grid differs by mode."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from flwr.serverapp import Grid

from fl_app.errors import RunError
from fl_app.judge import Judge, Turn
from fl_app.launch.resources import thread_count
from fl_app.runs.diagnosis import has_changed, patience
from fl_app.runs.folder import Checkpoint
from fl_app.runs.recorder import Recorder
from fl_app.runs.summary import summarise
from fl_app.site import use_threads
from strategies.arrays import Weights, flatten, same_shapes
from strategies.vectors import norms

GridFor = Callable[[Turn, dict[str, bytes]], Grid]
"""Gives a round's Grid, which may keep states of its own in the checkpoint's dictionary."""


def run_rounds(
    judge: Judge, recorder: Recorder, grid_for: GridFor, device: Callable[[], str]
) -> None:
    folder, config = recorder.folder, judge.site.config
    initial = judge.site.trainer.initial_weights
    checkpoint = folder.rewind() or Checkpoint(0, initial, {})
    if not same_shapes(checkpoint.model, initial):
        raise RunError("the checkpoint does not fit the model, whose code must have changed")
    model, states = {name: checkpoint.model[name] for name in initial}, dict(checkpoint.states)
    summarise(folder, "running")
    has_moved = any(map(has_changed, folder.rounds()))

    # Each round is measured and saved while the next is under way.
    with ThreadPoolExecutor(1, initializer=use_threads, initargs=(thread_count(config),)) as scribe:
        saving: Future[Any] | None = None
        began = time.perf_counter()
        for number in range(checkpoint.round + 1, config.rounds + 1):
            if not has_moved and number > patience(config):
                break
            turn = Turn(number, number)
            grid = grid_for(turn, states)
            result, states["server"] = judge.play(
                grid, turn, model, states.get("server", b""), None
            )
            facts, judged = recorder.account(result)
            facts["change"] = _change(model, result.model or model, judge.site.trainer.parameters)
            facts |= {"device": device(), "threads": thread_count(config)}
            model, has_moved = result.model or model, has_moved or has_changed(facts)
            del result, grid
            if saving:
                saving.result()
            facts["seconds"] = (now := time.perf_counter()) - began
            began = now
            saving = scribe.submit(
                recorder.record, Checkpoint(number, model, dict(states)), facts, judged
            )
        if saving:
            saving.result()

    if not has_moved:
        summarise(folder, "failed")
        raise RunError(folder.summary()["warnings"][0])
    summarise(folder, "completed")


def _change(old: Weights, new: Weights, names: Sequence[str]) -> float:
    """The length of the round's step, as a share of the model's."""
    before, after = flatten(old, names), flatten(new, names)
    return float(norms(after / 2 - before / 2) * 2 / (max(norms(before), norms(after)) or 1))
