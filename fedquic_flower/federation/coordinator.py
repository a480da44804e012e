"""The server's loop as plain steps on checked replies. The strategy carries the messages."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from fedquic_flower.federation import guard, merging
from fedquic_flower.federation.brief import Brief
from fedquic_flower.federation.parcels import (
    Parcel,
    decode,
    decode_probabilities,
    model_of,
    model_parcel,
    teachers_parcel,
)
from fedquic_flower.federation.progress import Progress
from fedquic_flower.federation.server import Server
from fedquic_flower.federation.teachers import Teachers
from fedquic_flower.model.model import Model
from fedquic_flower.selection import cross_entropy

Average = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
Measure = Callable[[Model], dict[str, float]]


def as_sent(model: Model, brief: Brief) -> Model:
    """The model as gateways receive it, so that all parties judge the same numbers."""
    return model_of(model_parcel(model, brief), brief)


def begin(server: Server, brief: Brief, given: Model | None) -> Progress:
    """Step 0, unless a model is given. Classes that are new to that have no weights yet."""
    features, selection = brief.feature_set, brief.method.selection
    if given is None and selection.preselect is not None:
        found = cross_entropy.selected(server.search(selection.preselect), selection.most)
        features = tuple(compress(features, found))
    if given is not None and not given.network.output_weight.any(axis=(0, 1)).all():
        given = server.introduced(given)
    first = as_sent(given or server.first_model(features), brief)
    undecided = np.full(len(brief.feature_set), cross_entropy.UNDECIDED)
    return Progress(brief.run, first, first, first, np.zeros(0), undecided)


class Coordinator:
    """`measure` scores models for the record. Nothing here reads what it returns."""

    def __init__(
        self, server: Server, brief: Brief, progress: Progress, adapting: bool, measure: Measure
    ) -> None:
        self.server, self.progress = server, progress
        self._brief, self._method = brief, brief.method
        self._adapting, self._measure = adapting, measure
        self._names_come_first = False
        if not progress.rounds:
            self._try_at_server()
            self._record(gateways=0, rows=0, change=None)

    @property
    def selection_due(self) -> bool:
        after, every = self.progress.selected_after, self._method.selection.every
        return after is None or (every is not None and self.progress.round >= after + every)

    def hear_of_names(self, joined: dict[str, Parcel]) -> None:
        naming = sum(bool(isinstance(n := r.get("named"), int) and n > 0) for r in joined.values())
        self._names_come_first = self._method.named and naming > len(joined) / 4

    def instructions(self, number: int) -> Parcel:
        """Where flows are named, they correct the model before it may label the others.

        A poor model is sure of its mistakes, and its labels would outvote the few true ones.
        """
        early = self.progress.round < self._method.named_rounds
        asked: Parcel = {"round": number, "soft": int(not (early and self._names_come_first))}
        return asked | teachers_parcel(self._teachers, self._brief) if self._teachers else asked

    @property
    def _teachers(self) -> Teachers | None:
        """Named flows, and a model given to start from, know more than teachers would."""
        if self._names_come_first or self._adapting or self.server.linear_teacher is None:
            return None
        return Teachers(self.progress.first, self.server.linear_teacher)

    def hear(self, replies: dict[str, Parcel]) -> None:
        """Note the gateways' held-out errors for the working model, and apply the guard."""
        progress, method = self.progress, self._method
        progress.errors["working"] |= _errors(replies)
        if progress.version == 0:
            progress.errors["first"] = progress.errors["working"]
        reports = progress.reports("working")
        if progress.version == 0 or guard.no_worse(reports, progress.reports("lowest")):
            progress.errors["lowest"] = progress.errors["working"]
        if progress.version == progress.best_version or not method.guard or self._passes(reports):
            progress.best, progress.errors["best"] = progress.working, progress.errors["working"]
            progress.best_version, progress.best_round = progress.version, progress.round
        kept = progress.version == progress.best_version
        error = guard.held_out_error(reports, len(self._brief.classes))
        if progress.rounds and progress.rounds[-1]["version"] == progress.version:
            progress.rounds[-1] |= {"held_out_error": error, "kept": kept}
        if kept and error is not None and error <= (method.wanted_error or -1):
            progress.stop = "wanted error"

    def _passes(self, reports: guard.Reports) -> bool:
        """The guard. Its mark is the lowest error so far, so that small losses cannot add up."""
        progress, classes = self.progress, len(self._brief.classes)
        if guard.held_out_error(progress.reports("lowest"), classes) is not None:
            return guard.no_worse(reports, progress.reports("lowest"), allowing_for_chance=True)
        # With no label held out, only a model that had teachers is likely to have learnt.
        taught = progress.round > 0 and self._teachers is not None
        return taught and not self.server.forgotten_by(progress.working)

    def hear_of_best(self, replies: dict[str, Parcel]) -> None:
        self.progress.errors["best"] = self.progress.errors["best"] | _errors(replies)

    def merge_probabilities(self, replies: dict[str, Parcel]) -> None:
        """Step 3. Once the vector has settled, the model takes the selected features."""
        progress, selection = self.progress, self._method.selection
        before, voters = progress.probabilities, _with_rows(replies)
        if voters:
            vectors = [decode_probabilities(reply, len(before)) for reply in voters.values()]
            counts = _counts(voters)
            counts = merging.evened(counts) if self._method.screen else counts
            progress.probabilities = cross_entropy.merge(vectors, list(counts))
        progress.selecting += 1
        settled = cross_entropy.settled(before, progress.probabilities)
        chosen = cross_entropy.selected(progress.probabilities, selection.most)
        progress.selection_rounds.append(
            {
                "after_round": progress.round,
                "gateways": len(voters),
                "settled": settled,
                "selected": int(chosen.sum()),
                "probabilities": progress.probabilities.round(4).tolist(),
            }
        )
        if not voters and not self._adapting and progress.selected_after is None:
            self.select_at_server()
        elif settled or progress.selecting >= selection.rounds:
            self._take_features(bool(voters))

    def select_at_server(self) -> None:
        self.progress.probabilities = self.server.choose()
        self._take_features(True)

    def merge_models(self, replies: dict[str, Parcel], average: Average) -> None:
        """Step 5."""
        progress, method, model = self.progress, self._method, self.progress.working
        if not (learners := _with_rows(replies)):
            progress.round += 1
            self._record(gateways=0, rows=0, change=None)
            return self._stop_at_limit()
        weights = model.network.vector()
        changes = np.array([decode("changes", reply, len(weights)) for reply in learners.values()])
        counts = _counts(learners)
        if method.screen:
            changes, counts = merging.screened(changes, counts, self.server.harm_to(model))
        used = counts > 0
        mean = average(weights, weights + changes[used], np.ceil(counts[used]))
        velocity = progress.velocity if progress.velocity.size else np.zeros_like(weights)
        new, progress.velocity = merging.merged(
            weights, mean, velocity, method.merge, method.momentum
        )
        progress.round += 1
        self._work_on(self.server.refreshed(model.with_weights(new), progress.round))
        change = merging.relative_change(weights, progress.working.network.vector())
        self._record(
            gateways=int(used.sum()),
            rows=int(_counts(learners)[used].sum()),
            change=change,
            screened_out=list(compress(learners, ~used)),
        )
        if change < method.min_change:
            progress.stop = "weight change"
        self._stop_at_limit()

    def centralise(self, server: Server) -> None:
        """Centralised regression: train afresh, at a server that now holds everyone's rows."""
        self.progress.round = 1
        self._work_on(server.first_model(self._brief.feature_set, passes=3))
        self.progress.best, self.progress.best_version = (
            self.progress.working,
            self.progress.version,
        )
        self.progress.best_round, self.progress.stop = 1, "centralised"
        self._record(gateways=0, rows=0, change=None)

    def _stop_at_limit(self) -> None:
        if self.progress.stop is None and self.progress.round >= self._method.rounds:
            self.progress.stop = "round limit"

    def _take_features(self, voted: bool) -> None:
        progress, method, model = self.progress, self._method, self.progress.working
        progress.selected_after, progress.selecting = progress.round, 0
        chosen = cross_entropy.selected(progress.probabilities, method.selection.most) & voted
        if self._adapting or not voted:
            # The server could not teach the model again what it knew through a dropped feature.
            chosen |= np.isin(self._brief.feature_set, model.features)
        features = tuple(compress(self._brief.feature_set, chosen))
        if features != model.features:
            model = model.with_features(features, self.server.scaling(features))
            if not self._adapting and progress.round == 0:  # later, it would undo what was learnt
                model = self.server.taught(
                    model, method.server_steps // 2, method.server_rate, "refit"
                )
            progress.velocity = np.zeros(0)
            self._work_on(model)

    def _work_on(self, model: Model) -> None:
        self.progress.working = as_sent(model, self._brief)
        self.progress.version += 1
        self._try_at_server()

    def _try_at_server(self) -> None:
        errors = [self.server.errors(self.progress.working).tolist(), np.zeros((2, 2)).tolist()]
        self.progress.errors["working"] = {guard.SERVER: errors}
        if self.progress.version == 0 or not self._method.guard:
            self.hear({})

    def _record(self, **facts: object) -> None:
        progress = self.progress
        progress.rounds.append(
            {
                "round": progress.round,
                "version": progress.version,
                "features": len(progress.working.features),
                "held_out_error": None,
                "kept": progress.version == progress.best_version,
                **facts,
                **self._measure(progress.working),
            }
        )


def _with_rows(replies: dict[str, Parcel]) -> dict[str, Parcel]:
    """A gateway with nothing to learn from is normal, and has no say."""
    return {name: reply for name, reply in replies.items() if reply["count"]}


def _errors(replies: dict[str, Parcel]) -> dict[str, list[float]]:
    return {name: np.asarray(reply["errors"]).tolist() for name, reply in replies.items()}


def _counts(replies: dict[str, Parcel]) -> np.ndarray:
    return np.array([reply["count"] for reply in replies.values()], float)
