import numpy as np
import pytest
import torch
from make_models import size_model
from pytest import approx

from fedquic_flower.model import training
from fedquic_flower.model.lessons import Lessons
from fedquic_flower.model.network import Network, Scaling
from fedquic_flower.model.shares import link_shares, score


@pytest.mark.parametrize(("heads", "blind"), [(1, True), (1, False), (2, True), (2, False)])
def test_numpy_predicts_what_torch_does(heads, blind):
    rng = np.random.default_rng(0)
    size = len(Network.random(7, 5, heads, 3, rng).vector())
    network = Network.from_vector(rng.standard_normal(size), 7, heads, 3)
    inputs = rng.standard_normal((50, 7), np.float32)
    parameters = [torch.from_numpy(array) for array in vars(network).values()]
    logits = training.logits(parameters, torch.from_numpy(inputs))[-1 if blind else 0]
    assert network.probabilities(inputs, blind) == approx(logits.softmax(1).numpy(), abs=1e-6)


def test_each_head_learns_its_own_rows():
    rng = np.random.default_rng(0)
    inputs, blind = rng.standard_normal((400, 2), np.float32), np.arange(400) % 2 == 1
    labels = (inputs[:, 0] > 0) ^ blind
    lessons = Lessons(inputs, np.eye(2, dtype="f4")[labels.astype(int)], np.ones(400), blind)
    no_dropout = np.ones((1, 64, 2), np.float32)
    start = Network.random(2, 8, 2, 2, rng)
    network = training.fit(start, *lessons.batches(200, 64, rng), 0.05, no_dropout)
    for head in (False, True):
        guessed = network.probabilities(inputs[blind == head], head).argmax(axis=1)
        assert (guessed == labels[blind == head]).mean() > 0.97


def test_rows_are_drawn_as_their_weights_say():
    lessons = Lessons(np.arange(3), np.zeros((3, 2)), np.array([1.0, 3, 6]), np.zeros(3, bool))
    drawn, batches = lessons.batches(5, 20, np.random.default_rng(0))
    assert np.bincount(drawn.inputs[batches].ravel()).tolist() == [10, 30, 60]


def test_new_features_and_reordered_classes_change_no_estimate():
    model, rows = size_model(), np.eye(3, dtype="f4")
    wider = model.with_features(("new", *model.features[::-1]), Scaling.of(np.zeros((0, 4))))
    assert wider.estimate(np.c_[np.ones(3), rows[:, ::-1]], False) == approx(rows)
    assert model.with_classes(model.classes[::-1], True).estimate(rows, True) == approx(
        rows[[1, 0, 2]]
    )


def test_link_shares_weigh_flows_by_their_traffic():
    fields = [("start", "i8"), ("packets", "i8"), ("bytes", "i8")]
    rows = np.array([(0, 3, 100), (0, 1, 400), (9, 2, 50)], fields)
    estimates = np.array([[1.0, 0], [0, 1], [0.5, 0.5]])
    assert link_shares(rows, estimates, "packets").shares.tolist() == [[0.75, 0.25], [0.5, 0.5]]
    assert link_shares(rows, estimates, "bytes").shares[0] == approx([0.2, 0.8])


def test_the_score_counts_unknown_as_an_error_but_not_as_a_class():
    assert score(np.array([[1.0, 0]]), np.array([[0.5, 0, 0.5]])) == approx(0.5)
