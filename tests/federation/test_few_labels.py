"""What a server with 5 labelled flows a class gets from gateways, and what it must not lose."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from federating import WatchedGrid

from fedquic_flower.federation import messages
from fedquic_flower.federation.sites import SimulatedSite
from fedquic_flower.traffic.packets import NO_LABEL


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return [
        *("data.flows=600", "data.server_flows=5", "gateways=4", "method.remixes=[3]"),
        *("method.server_steps=500", "method.rounds=4", "method.selection.rounds=1"),
        *("method.selection.steps=2", "method.local_epochs=1"),
        f"cache_dir={tmp_path_factory.mktemp('cache')}",
    ]


def times_sent(done, name):
    return sum(name in messages.from_records(message.content) for message in done.grid.sent)


def test_with_nothing_named_the_teachers_beat_step_0_and_are_sent_once(run, few):
    done = run("data.named_share=0", base=few)
    assert done.metrics["test"]["blind"] < 0.9 * done.metrics["step0"]["blind"]
    assert done.metrics["test"]["per_flow"] < done.metrics["step0"]["per_flow"]
    assert times_sent(done, "linear") == times_sent(done, "first-weights") == 4


def test_without_teachers_or_held_out_labels_step_0_stays(run, few):
    done = run("data.named_share=0", "method.teachers=false", "method.rounds=1", base=few)
    assert done.trained_by != [0] and done.metrics["test"] == done.metrics["step0"]


@pytest.mark.parametrize("named", [0, 0.5])
def test_the_guard_refuses_what_wild_updates_make(run, few, named):
    class Wild(WatchedGrid):
        def answer(self, message, gateway, kind):
            reply = super().answer(message, gateway, kind)
            if "changes" in (parcel := messages.from_records(reply.content)):
                noise = np.random.default_rng(0).standard_normal(len(parcel["changes"]), "f4")
                reply.content = messages.to_records(parcel | {"changes": noise})
            return reply

    done = run(f"data.named_share={named}", "method.rounds=2", base=few, grid=Wild)
    assert done.metrics["history"][-1]["score"] > 1.2 * done.metrics["step0_score"]
    assert done.metrics["stop"]["kept_round"] == 0
    assert bool(times_sent(done, "linear")) == (not named)


def test_a_class_that_no_gateway_names_is_kept_by_the_servers_labels(run, few):
    examples = SimulatedSite.examples

    def without_the_first_class(site, brief):
        theirs = examples(site, brief)
        return replace(theirs, labels=np.where(theirs.labels == 0, NO_LABEL, theirs.labels))

    settings = ("data.named_share=1", "method.guard=false")
    with patch.object(SimulatedSite, "examples", without_the_first_class):
        kept, lost = (
            run(*settings, f"method.refresh_steps={steps}", base=few).metrics for steps in (150, 0)
        )
    name = kept["classes"][0]
    assert kept["by_class"][name] < 0.9 * lost["by_class"][name]


def test_lean_learns_within_its_payload(run):
    metrics = run("method=lean", "data.named_share=0.3", base=["data.flows=800"]).metrics
    assert metrics["payload_bytes"] <= 150_000
    assert metrics["score"] < 0.85 * metrics["step0_score"]
