import numpy as np
import pytest
from flwr.serverapp import strategy as flower

from fl_app.config.schema import Strategy
from fl_app.errors import InputError
from fl_app.experiment.builders import build_strategy
from strategies.base import Aggregator, Instruction, Outcome, Verdict
from strategies.chain import Chain
from strategies.flower_adapter import FlowerAdapter, Setting
from strategies.server_momentum import ServerMomentum
from strategies.state import Memory
from tests.support import configured, context, play, reply, updates, vector

VALUES = (1, 2, 4, 7, 100)


def built(name, then=None, attackers=(), **options):
    section = Strategy(name=name, then=then, **options)
    return build_strategy(section, context(train=lambda model: vector(3)), frozenset(attackers))


def run(strategy, values=VALUES, start=0, number=1):
    answers = [reply(vector(value), n + 1, train_loss=1.0) for n, value in enumerate(values)]
    return play(strategy, vector(start), answers, number=number)


class DropLarge(Aggregator):
    def aggregate(self, model, updates):
        return Outcome(model, [Verdict(kept=bool(u.weights["w"] < 50), score=9) for u in updates])


def test_what_the_first_keeps_goes_on_and_the_last_sets_the_weights():
    result = run(Chain(DropLarge(), built("weighted-fedavg")))
    assert result.model["w"] == pytest.approx([4.5])
    assert [v.weight for v in result.verdicts.values()] == pytest.approx([0.1, 0.2, 0.3, 0.4, None])
    assert [(v.kept, v.score) for v in result.verdicts.values()][3:] == [(True, 9), (False, 9)]
    assert run(Chain(DropLarge(), built("median"))).model["w"] == [3]


def test_each_stage_may_drop():
    result = run(Chain(DropLarge(), built("multikrum", true_attacker_count=True, attackers=[3, 4])))
    assert [v.kept for v in result.verdicts.values()] == [True, True, True, False, False]
    assert result.verdicts[3].code == "not-selected"
    assert run(Chain(DropLarge(), built("median")), values=[99]).model is None


@pytest.mark.parametrize(
    ("first", "options", "top"), [("centred-clipping", {"tau": 2}, 3.8), ("fltrust", {}, 3)]
)
def test_what_the_first_bounds_stays_bounded(first, options, top):
    class Largest(Aggregator):
        def aggregate(self, model, updates):
            return Outcome(max((u.weights for u in updates), key=lambda weights: weights["w"]))

    assert run(Chain(built(first, **options), Largest())).model["w"] == pytest.approx([top])


@pytest.mark.parametrize(("first", "expected"), [("median", 4), ("weighted-fedavg", 545 / 15)])
def test_an_optimiser_steps_from_the_result_before_it(first, expected):
    stepped = run(built(first, {"name": "server-momentum", "mu": 0, "eta": 2}))
    assert stepped.model["w"] == pytest.approx([2 * expected])


def test_a_blend_is_not_undone_by_what_follows():
    assert run(built("median", {"name": "fedavg"})).model["w"] == [4]


def test_every_stage_instructs_the_clients():
    chain = built("fedavg", {"name": "fedprox", "proximal_mu": 0.5})
    [sent] = chain.instruct(3, Instruction([0, 2], vector(0), {}))
    assert (sorted(sent.nodes), sent.settings) == ([0, 2], {"server-round": 3, "proximal-mu": 0.5})


class Holder(flower.FedAvg):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def configure_train(self, *arguments):
        return self.inner.configure_train(*arguments)

    def aggregate_train(self, *arguments):
        return self.inner.aggregate_train(*arguments)


@pytest.mark.parametrize(
    "new",
    [
        lambda: built("centred-clipping", {"name": "median", "then": {"name": "fedadam"}}),
        lambda: built("dp-adaptive-clipping", {"name": "server-momentum"}, noise_multiplier=0),
        lambda: FlowerAdapter(Holder(flower.FedAdam()), Setting(["w"], np.random.default_rng(0))),
    ],
)
def test_a_strategy_inside_another_keeps_its_state(new):
    def step(strategy, number):
        return run(strategy, start=number, number=number).model["w"].tobytes()

    memory = Memory(whole := new())
    step(whole, 1), step(whole, 2)
    Memory(rebuilt := new(), memory.save())
    assert step(rebuilt, 3) == step(whole, 3) != step(new(), 3)


def test_verdicts_come_out_through_a_wrapper():
    wrapper = Holder(DropLarge())
    assert (
        not run(FlowerAdapter(wrapper, Setting(["w"], np.random.default_rng(0)))).verdicts[4].kept
    )


def test_a_chain_made_in_python_refuses_a_filter_after_a_blend():
    with pytest.raises(ValueError, match="Krum cannot follow FedMedian"):
        Chain(Chain(DropLarge(), built("median")), built("krum"))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("median", "class-audit"),
        ("server-momentum", "trigger-scan"),
        ("flame", "geometric-median"),
        ("class-audit", "validation-only"),
    ],
)
def test_an_order_that_would_switch_a_strategy_off_is_refused(first, later):
    with pytest.raises(InputError, match=f"edge: {later} .*cannot follow {first}"):
        configured(f"'edge={{name: {first}, then: {later}}}'")


def test_a_stored_order_that_is_now_refused_still_runs():
    assert run(built("median", {"name": "krum"})).model["w"] == [4]


def test_a_filter_after_a_stage_that_gives_no_verdicts_is_an_error():
    class First(Aggregator):
        def aggregate(self, model, updates):
            return Outcome(updates[0].weights)

    with pytest.raises(ValueError, match="First does not say which updates it keeps"):
        run(Chain(First(), built("krum")))


def test_a_wrong_number_of_verdicts_is_an_error():
    with pytest.raises(ValueError, match="ServerMomentum gave 1 verdicts on 2"):
        Outcome(None, [Verdict()]).verdicts_on(updates(vector(0), vector(1)), ServerMomentum())
