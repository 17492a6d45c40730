"""The global server's rounds, from the checkpoint to the last. Only its nodes differ by mode."""

import shutil
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from clients.training.devices import device_name
from edge.messages import Reply, RoundRequest
from edge.round import final_round
from fl_app.errors import RunError
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.experiment.manifest import update_clients
from fl_app.experiment.runtime import use_threads
from fl_app.experiment.threads import thread_count
from fl_app.runs.diagnosis import is_working, patience
from fl_app.runs.folder import Checkpoint, RunFolder
from fl_app.runs.summary import summarise
from fl_app.tiers.adoption import adopt
from fl_app.tiers.flower_client import first_model
from fl_app.tiers.flower_private import can_evaluate
from fl_app.tiers.recorder import Recorder
from fl_app.tiers.tier import Tier
from strategies.arrays import Weights, fits, flatten
from strategies.metrics import values_of
from strategies.vectors import norms

MOST_PERSONAL_BYTES = 10**9
"""A simulation keeps its clients' personal models if together they are no larger."""


class Nodes(Protocol):
    """The edges or clients under the global server."""

    devices: set[str]
    are_simulated: bool

    @property
    def hierarchy(self) -> Hierarchy:
        """As it is now, since real sites come and go."""

    @property
    def ids(self) -> list[int]: ...

    def send(self, requests: Sequence[RoundRequest], states: dict[str, bytes]) -> dict[int, Reply]:
        """Simulated nodes keep what they remember in `states`, which the checkpoint holds."""


def run_rounds(tier: Tier, recorder: Recorder, nodes: Nodes) -> None:
    folder, runtime, config = recorder.folder, tier.runtime, tier.runtime.config
    initial = first_model(runtime)
    evaluates = runtime.app and can_evaluate(runtime.app)
    checkpoint = folder.rewind() or Checkpoint(0, initial, {})
    if not fits(checkpoint.model, initial):
        raise RunError("the checkpoint does not fit the model, whose code must have changed")
    checkpoint = replace(checkpoint, model=initial | checkpoint.model)
    if checkpoint.round < config.rounds:  # those of a shorter run would pass for this one's
        shutil.rmtree(folder.personal_file(0).parent, ignore_errors=True)
    summarise(folder, "running")
    has_moved = any(map(is_working, folder.rounds()))

    threads = thread_count(config, runtime.stack_size)
    # Each round is measured and saved while the next is under way.
    with ThreadPoolExecutor(1, initializer=use_threads, initargs=(threads,)) as saver:
        saving: Future[Any] | None = None
        began = time.perf_counter()
        for number in range(checkpoint.round + 1, config.rounds + 1):
            if not has_moved and number > patience(config):
                break
            model, states = checkpoint.model, dict(checkpoint.states)
            tier = replace(tier, hierarchy=nodes.hierarchy)
            offer = RoundRequest(round=number, step=number, nodes=nodes.ids, model=model)
            send = partial(nodes.send, states=states)
            result, states["server"] = tier.run_round(offer, send, states.get("server", b""))
            facts, decisions = recorder.account(result, model)
            facts["change"] = _change(model, result.model or model, runtime.parameters(model))
            facts["device"] = ", ".join(sorted(nodes.devices)) or device_name(runtime.device)
            facts["threads"] = threads
            checkpoint = Checkpoint(number, result.model or model, states, checkpoint.average)
            checkpoint, floor_facts = adopt(runtime, checkpoint, initial)
            facts |= floor_facts
            has_moved = has_moved or is_working(facts)
            metrics = values_of(result.means)
            if evaluates:
                send = partial(nodes.send, states=checkpoint.states)
                measured = tier.evaluate(replace(offer, model=checkpoint.published), send)
                metrics |= {
                    "eval_" + k.removeprefix("eval_"): v for k, v in measured.metrics.items()
                }
                if measured.error:
                    facts.setdefault("note", f"A client could not evaluate: {measured.error:.400}")
            if saving:
                saving.result()
            facts["seconds"] = (now := time.perf_counter()) - began
            began = now
            saving = saver.submit(recorder.record, checkpoint, facts, metrics, decisions)
        if saving:
            saving.result()

    if not has_moved:
        summary = summarise(folder, "failed")
        raise RunError(summary["warnings"][0])
    if config.data.local_test or not nodes.are_simulated:
        if recorder.observer and config.data.local_test:
            recorder.observer.show_local_tests()
        notes = recorder.published_notes
        evaluate_at_clients(folder, recorder.hierarchy, nodes, checkpoint.published, notes, initial)
    summarise(folder, "completed")


def evaluate_at_clients(
    folder: RunFolder,
    hierarchy: Hierarchy,
    nodes: Nodes,
    model: Weights,
    notes: dict[str, Any],
    initial: Weights,
) -> None:
    """Send the published model down, and record what the clients measure. `notes` are its own."""
    size = hierarchy.clients * sum(values.nbytes for values in model.values())
    keeps = not nodes.are_simulated or size <= MOST_PERSONAL_BYTES
    settings = {"bias": notes["bias"], "keep": keeps}
    offer = RoundRequest(
        kind="final",
        round=notes["round"],
        nodes=nodes.ids,
        model=model,
        first_model=initial if folder.config.data.local_test else {},
        settings=settings,
    )
    states: dict[str, bytes] = {}
    figures = final_round(offer, partial(nodes.send, states=states), hierarchy.edges)
    for client in figures:
        if personal := states.get(f"personal-{client}"):
            folder.keep_personal(client, personal, notes)
    update_clients(folder, hierarchy, figures)


def _change(old: Weights, new: Weights, names: Sequence[str]) -> float:
    """The length of the round's step, as a share of the model's."""
    before, after = flatten(old, names), flatten(new, names)
    return float(norms(after / 2 - before / 2) * 2 / (max(norms(before), norms(after)) or 1))
