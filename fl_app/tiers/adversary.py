"""Wraps simulated clients: some drop out, and some attack."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from clients.attacks.base import Scene
from clients.attacks.label_flip import output_order
from clients.data.examples import Examples, Indices
from clients.seeds import derive
from edge.messages import Reply, RoundRequest
from fl_app.errors import RunError
from fl_app.experiment.builders import build_attack
from fl_app.experiment.runtime import Runtime
from fl_app.tiers.client import Answer, LocalClient, States, answer_as_clients, recall
from strategies.arrays import Weights, flatten, unflatten
from strategies.metrics import EXAMPLES
from strategies.plugins import describe


def poisoned_share(runtime: Runtime, share: Examples, client: int) -> Examples:
    attack = build_attack(runtime.config, runtime.task.spec)
    if not attack.overrides("poison"):
        return share
    copy = Examples(share.inputs.copy(), share.labels.copy())
    rng = derive(runtime.config.seed, "poison", client)
    poisoned = attack.poison(copy, len(runtime.task.classes), rng)
    if np.array_equal(poisoned.inputs, share.inputs):  # keep sharing the inputs' memory
        return Examples(share.stored, poisoned.labels, share.rows)
    return poisoned


class Adversary:
    def __init__(
        self,
        runtime: Runtime,
        honest: dict[int, LocalClient],
        attackers: frozenset[int],
        poisoned: Mapping[int, Examples] | None = None,
    ) -> None:
        self.runtime, self.config = runtime, runtime.config
        self.honest, self.attackers = honest, attackers
        self.build = partial(build_attack, runtime.config, runtime.task.spec)
        self.attack, self.poisoned = self.build(), poisoned or {}
        self._stand_ins: dict[int, LocalClient] = {}

    def answer(
        self, requests: Sequence[RoundRequest], states: States, train: Answer | None = None
    ) -> dict[int, Reply]:
        """Reply for each client that does not drop out. `train` may do the training elsewhere."""
        first, train = requests[0], train or self.train
        if first.kind == "final":
            return train(requests, states)
        received = {n: r.model for r in requests for n in r.nodes if not self._drops_out(n, first)}
        active = self._active(first).intersection(received)
        idle = frozenset() if self.attack.trains else active
        # An idle attacker's ClientApp still trains, since only the app knows its example count.
        working = received.keys() if self.runtime.app else received.keys() - idle
        asked = [replace(r, nodes=[node for node in r.nodes if node in working]) for r in requests]
        replies = train(asked, states)
        for client in idle:
            counted = Reply(metrics={EXAMPLES: len(self.honest[client].examples)})
            replies[client] = replace(replies.get(client, counted), model=received[client])
        models = {client: reply.model for client, reply in sorted(replies.items()) if reply.model}
        for client, model in self._forge(models, received, first, states).items():
            metrics = replies[client].metrics
            count = round(metrics.get(EXAMPLES, 0) * getattr(self.config.attack, "inflate", 1))
            replies[client] = Reply(model=model, metrics=metrics | {EXAMPLES: count})
        return replies

    def train(self, requests: Sequence[RoundRequest], states: States) -> dict[int, Reply]:
        active = {n for request in requests for n in self._active(request) & {*request.nodes}}
        if self.runtime.app:
            flippers = active if self.attack.overrides("poison") else set()
            return self._train_apps(requests, states, flippers)
        stand_ins = {client: self._stand_in(client) for client in active}
        return answer_as_clients(self.runtime, ChainMap(stand_ins, self.honest), requests, states)

    def _stand_in(self, client: int) -> LocalClient:
        if client not in self._stand_ins:
            self._stand_ins[client] = LocalClient(
                self.runtime,
                self.poisoned.get(client)
                or poisoned_share(self.runtime, self.honest[client].examples, client),
                attack=self.build if self.attack.takes_over else None,
            )
        return self._stand_ins[client]

    def _train_apps(
        self, requests: Sequence[RoundRequest], states: States, flippers: set[int]
    ) -> dict[int, Reply]:
        replies: dict[int, Reply] = {}
        for request in requests:
            honest = replace(request, nodes=[n for n in request.nodes if n not in flippers])
            replies |= answer_as_clients(self.runtime, self.honest, [honest], states)
            if nodes := sorted(flippers.intersection(request.nodes)):
                replies |= self._train_flipped(replace(request, nodes=nodes), states)
        return replies

    def _train_flipped(self, request: RoundRequest, states: States) -> dict[int, Reply]:
        """Flip the labels of ClientApps, whose data is out of reach.

        Reordering the model's outputs before training, and back after it, has the same effect.
        """
        names, order = output_order(self.attack, request.model)

        def reordered(model: Weights, order: Indices) -> Weights:
            return model | {name: model[name][order] for name in names if name in model}

        flipped = replace(request, model=reordered(request.model, order))
        replies = answer_as_clients(self.runtime, self.honest, [flipped], states)
        return {
            client: replace(reply, model=reply.model and reordered(reply.model, order.argsort()))
            for client, reply in replies.items()
        }

    def _forge(
        self,
        models: Mapping[int, Weights],
        received: Mapping[int, Weights],
        request: RoundRequest,
        states: States,
    ) -> dict[int, Weights]:
        """What the attackers send for the models that they trained."""
        active = self._active(request)
        attackers = [client for client in models if client in active]
        if not (attackers and any(map(self.attack.overrides, ("forge", "forge_buffers")))):
            return {client: models[client] for client in attackers}
        names = self.runtime.parameters(request.model)
        honest = [client for client in models if client not in active]
        updates = {
            client: flatten(models[client], names) - flatten(received[client], names)
            for client in (models if self.attack.colludes else attackers)
        }
        # Colluders see the honest updates or, if there are none, each other's.
        watched = (honest or attackers) if self.attack.colludes else []
        seen = np.array([updates[client] for client in watched])
        forged = {}
        for client in attackers:
            scene = Scene(
                model=flatten(received[client], names),
                shapes=[received[client][name].shape for name in names],
                labels=self.honest[client].examples.labels,
                seen=seen,
                honest=len(honest),
                attackers=len(attackers),
                rng=derive(self.config.seed, "forgery", request.step, client),
            )
            attack, key = self.build(), f"attacker-{client}"
            memory = recall(attack, states.get(key, b""))
            try:
                with np.errstate(all="ignore"):
                    sent = scene.model + attack.forge(updates[client], scene)
                    buffers = {k: v for k, v in models[client].items() if k not in names}
                    model = models[client] | attack.forge_buffers(buffers, scene)
                    forged[client] = unflatten(sent, model, names)
            except Exception as error:  # a broken attack must not pass for a defeated one
                raise RunError(f"the attack failed: {describe(error)}") from error
            states[key] = memory.save()
        return forged

    def _active(self, request: RoundRequest) -> frozenset[int]:
        attack = self.config.attack
        is_on = attack and request.kind == "train" and attack.is_on(request.round)
        return self.attackers if is_on else frozenset()

    def _drops_out(self, client: int, request: RoundRequest) -> bool:
        chance, seed = self.config.topology.dropout, self.config.seed
        return chance > 0 and derive(seed, "dropout", request.step, client).random() < chance
