"""The HTML page of a classifier's scores."""

from collections.abc import Sequence

from flawline_reports import embedding, pages
from flawline_training.classifiers.scores import Prediction, Scores, headlines, table
from flawline_training.data.cleansing import Dropped

_SHOWN_MISTAKES, _SHOWN_DOUBTS = 24, 12


def render_report(
    title: str, method: str, scores: Scores, predictions: Sequence[Prediction], dropped: Sequence[Dropped]
) -> bytes:
    known = [prediction for prediction in predictions if prediction.example.label in scores.by_class]
    wrong = [prediction for prediction in known if not prediction.is_right]
    right = [prediction for prediction in known if prediction.is_right]
    return pages.render(
        "flawline_training",
        "classifier.html",
        title=title,
        method=method,
        scores=scores,
        headlines=headlines(scores),
        table=table(scores),
        mistakes=_with_pictures(sorted(wrong, key=_confidence, reverse=True)[:_SHOWN_MISTAKES]),
        doubts=_with_pictures(sorted(right, key=_confidence)[:_SHOWN_DOUBTS]),
        dropped=dropped,
    )


def _confidence(prediction: Prediction) -> float:
    return prediction.classification.confidence


def _with_pictures(predictions: Sequence[Prediction]) -> list[tuple[Prediction, str]]:
    return [(prediction, embedding.picture_uri(prediction.example.patch)) for prediction in predictions]
