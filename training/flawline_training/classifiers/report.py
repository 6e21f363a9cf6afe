"""The HTML page of a classifier's scores."""

from collections.abc import Sequence

from flawline_reports import embedding, pages
from flawline_training.classifiers.scores import Outcome, Scores, headlines, table
from flawline_training.data.cleansing import Dropped

_SHOWN = 24


def render_report(
    title: str, method: str, scores: Scores, outcomes: Sequence[Outcome], dropped: Sequence[Dropped]
) -> bytes:
    known = [outcome for outcome in outcomes if outcome.example.label in scores.by_class]
    wrong = sorted((o for o in known if not o.right), key=lambda o: -o.found.confidence)
    unsure = sorted((o for o in known if o.right), key=lambda o: o.found.confidence)
    mistakes, doubts = (
        [(outcome, embedding.picture_uri(outcome.example.patch)) for outcome in chosen]
        for chosen in (wrong[:_SHOWN], unsure[: _SHOWN // 2])
    )
    return pages.render(
        "flawline_training",
        "classifier.html",
        title=title,
        method=method,
        scores=scores,
        headlines=headlines(scores),
        table=table(scores),
        mistakes=mistakes,
        doubts=doubts,
        dropped=dropped,
    )
