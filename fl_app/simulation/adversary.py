"""Wraps simulated clients: some drop out, and some poison their data or forge their updates."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from clients.attacks.base import Attack, Scene
from clients.data.examples import Examples
from clients.seeds import derive
from edge.messages import Reply, RoundRequest, Send
from fl_app.errors import RunError
from fl_app.experiment.builders import build_attack
from fl_app.experiment.runtime import Runtime
from fl_app.tiers.client import LocalClient, answer_as_clients
from strategies.arrays import Weights, flatten, unflatten
from strategies.plugins import describe
from strategies.updates import EXAMPLES


class Adversary:
    def __init__(self, runtime: Runtime, shares: Mapping[int, Examples], attackers: frozenset[int]):
        self.runtime, self.config, self.attackers = runtime, runtime.config, attackers
        self.attack = build_attack(runtime.config)
        self.honest = {client: LocalClient(runtime, share) for client, share in shares.items()}
        self._poisoned: dict[int, LocalClient] = {}

    def answer(
        self, requests: Sequence[RoundRequest], train: Send | None = None
    ) -> dict[int, Reply]:
        """Reply for each client that does not drop out. `train` may do the training elsewhere."""
        first = requests[0]
        received = {n: r.model for r in requests for n in r.nodes if not self._drops_out(n, first)}
        active = self._active(first) & received.keys()
        working = received.keys() - (set() if self.attack.trains else active)
        replies = (train or self.train)(
            [replace(r, nodes=[node for node in r.nodes if node in working]) for r in requests]
        )
        for client in active - working:
            count = len(self.honest[client].examples)
            replies[client] = Reply(model=received[client], metrics={EXAMPLES: count})
        models = {client: reply.model for client, reply in sorted(replies.items()) if reply.model}
        for client, model in self._forge(models, received, active, first).items():
            metrics = replies[client].metrics
            count = round(metrics[EXAMPLES] * getattr(self.config.attack, "inflate", 1))
            replies[client] = Reply(model=model, metrics=metrics | {EXAMPLES: count})
        return replies

    def train(self, requests: Sequence[RoundRequest]) -> dict[int, Reply]:
        active = {n for request in requests for n in self._active(request) & {*request.nodes}}
        stand_ins = {client: self._with_poison(client) for client in active}
        return answer_as_clients(self.runtime, ChainMap(stand_ins, self.honest), requests)

    def _with_poison(self, client: int) -> LocalClient:
        if client not in self._poisoned:
            own, rng = self.honest[client].examples, derive(self.config.seed, "poison", client)
            copy = Examples(own.inputs.copy(), own.labels.copy())
            poisoned = self.attack.poison(copy, self.runtime.classes, rng)
            self._poisoned[client] = LocalClient(self.runtime, poisoned)
        return self._poisoned[client]

    def _forge(
        self,
        models: Mapping[int, Weights],
        received: Mapping[int, Weights],
        active: set[int] | frozenset[int],
        request: RoundRequest,
    ) -> dict[int, Weights]:
        """What the attackers send for the models that they trained."""
        attackers = [client for client in models if client in active]
        if type(self.attack).forge is Attack.forge or not attackers:
            return {client: models[client] for client in attackers}
        names = self.runtime.trainer.parameters
        updates = {
            client: flatten(model, names) - flatten(received[client], names)
            for client, model in models.items()
            if client in active or self.attack.colludes
        }
        honest = [client for client in models if client not in active]
        seen = np.array([updates[client] for client in honest or attackers if self.attack.colludes])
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
            try:
                with np.errstate(all="ignore"):
                    sent = scene.model + self.attack.forge(updates[client], scene)
                    forged[client] = unflatten(sent, models[client], names)
            except Exception as error:  # a broken attack must not pass for a defeated one
                raise RunError(f"the attack failed: {describe(error)}") from error
        return forged

    def _active(self, request: RoundRequest) -> frozenset[int]:
        attack = self.config.attack
        return self.attackers if attack and attack.is_on(request.round) else frozenset()

    def _drops_out(self, client: int, request: RoundRequest) -> bool:
        chance, seed = self.config.topology.dropout, self.config.seed
        return chance > 0 and derive(seed, "dropout", request.step, client).random() < chance
