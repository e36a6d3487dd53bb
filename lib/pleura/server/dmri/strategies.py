"""Active learning: the strategies behind Next Sample, and the scores by which `uncertainty` ranks."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from pydantic import BaseModel

from pleura.annotation.prefetching import Prefetcher
from pleura.annotation.service import AnnotationService
from pleura.annotation.worklist import Ranking
from pleura.server.http.uploads import parsed

_FAILURES_NAMED = 5


class StrategyOptions(BaseModel):
    image: str = ""
    skip_subject: bool = False


class WorklistStrategy(Strategy):
    def __init__(self, annotation: AnnotationService, ranking: Ranking, description: str) -> None:
        super().__init__(description)
        self._worklist, self._uploads, self._ranking = annotation.worklist, annotation.uploads, ranking

    def info(self) -> dict[str, Any]:
        return super().info() | {"config": StrategyOptions().model_dump()}

    def __call__(self, request: Mapping[str, Any], datastore: Datastore) -> dict[str, str]:
        options, person = parsed(StrategyOptions, request), request["client_id"]
        if name := options.image.strip():
            subject, phase = self._uploads.locate(name, person, own_first=False)
            self._worklist.take(subject, person)
            return {"id": phase.id}
        found = self._worklist.next(
            self._ranking, person, skip_subject=options.skip_subject, without=request.get("without", ())
        )
        return {"id": found[1].id} if found else {}


def worklist_strategies(annotation: AnnotationService) -> dict[str, Strategy]:
    worklist, strategy = annotation.worklist, partial(WorklistStrategy, annotation)
    return {
        "next_phase": strategy(
            worklist.by_phase,
            "The nearest unlabelled phase to the one just submitted, then the next subject.",
        ),
        "uncertainty": strategy(
            worklist.by_uncertainty, "The phase that the model expects to need the most correction."
        ),
        "random": strategy(worklist.at_random, "Any unlabelled phase."),
    }


class UncertaintyScoring(ScoringMethod):
    def __init__(self, prefetcher: Prefetcher) -> None:
        super().__init__("The Dice to expect of each organ, for every unfinished phase that has no score.")
        self._prefetcher = prefetcher

    def __call__(self, request: Mapping[str, Any], datastore: Datastore) -> dict[str, Any]:
        phases, scored, failed = list(self._prefetcher.unscored()), [], []
        for count, phase in enumerate(phases, 1):
            if request.get("should_stop", bool)():
                break
            if self._prefetcher.score(phase):
                scored.append(phase.id)
            else:
                failed.append(phase.id)
            if on_progress := request.get("on_progress"):
                on_progress(count / len(phases), f"{count} of {len(phases)} phases.")
        result = f"{len(scored)} of {len(phases)} phases were scored."
        if failed:
            named = ", ".join(failed[:_FAILURES_NAMED]) + " and others" * (len(failed) > _FAILURES_NAMED)
            result += f" It failed on {named}. Run the model on one to see the cause."
        return {"result": result, "images": scored}
