"""Pictures for people: a contact sheet, and the paper's A/B test."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from flawline.patches import fit_patch
from flawline.scan import Pixels
from flawline_training.augmentation.generate import Made
from flawline_training.augmentation.options import Method
from flawline_training.data.examples import Example

PAIRS_A_ROW, TEST_PAIRS = 5, 10
_SIDE_PX, _CAPTION_PX, _GAP_PX = 128, 22, 4


def contact_sheet(made: Sequence[Made]) -> Pixels:
    """A row for each method and class, in pairs: what an image was made from, and the image."""
    rows = []
    for (method, label), group in itertools.groupby(made, lambda m: (m.method, m.example.label)):
        shown = list(itertools.islice(group, PAIRS_A_ROW))
        caption = f"{method}, {label}: {'label' if method is Method.PIX2PIX else 'real'} | generated"
        rows.append(_row([(m.origin, m.example.patch) for m in shown], [caption]))
    return np.vstack(rows)


def ab_test(made: Sequence[Made], unseen: Sequence[Example], rng: np.random.Generator) -> tuple[Pixels, str]:
    """The sheet and its key. Each pair is a generated image and a real one of its class that no generator saw."""
    pool = [m for m in made if m.method is not Method.CLASSICAL] or list(made)
    real = [unseen[index] for index in rng.permutation(len(unseen))]
    pairs, captions, key = [], [], []
    for candidate in (pool[index] for index in rng.permutation(len(pool))):
        if match := next((example for example in real if example.label == candidate.example.label), None):
            real = [example for example in real if (example.label, example.item) != (match.label, match.item)]
            first = rng.random() < 0.5
            pairs.append((candidate.example.patch, match.patch) if first else (match.patch, candidate.example.patch))
            captions.append(f"{len(pairs)}. {match.label}: A | B")
            key.append(f"{len(pairs)}. {'A' if first else 'B'} is generated, by {candidate.method}\n")
        if len(pairs) == TEST_PAIRS:
            break
    firsts = range(0, len(pairs), PAIRS_A_ROW)
    return np.vstack([_row(pairs[at : at + PAIRS_A_ROW], captions[at : at + PAIRS_A_ROW]) for at in firsts]), "".join(
        key
    )


def _row(pairs: Sequence[tuple[Pixels, Pixels]], captions: Sequence[str]) -> Pixels:
    pitch = 2 * _SIDE_PX + 5 * _GAP_PX
    row = np.full((_CAPTION_PX + _SIDE_PX + _GAP_PX, PAIRS_A_ROW * pitch), 255, np.uint8)
    for number, pair in enumerate(pairs):
        for place, patch in enumerate(pair):
            left = number * pitch + 2 * _GAP_PX + place * (_SIDE_PX + _GAP_PX)
            row[_CAPTION_PX : _CAPTION_PX + _SIDE_PX, left : left + _SIDE_PX] = fit_patch(patch, _SIDE_PX)
    for number, caption in enumerate(captions):
        corner = number * pitch + 2 * _GAP_PX, _CAPTION_PX - 6
        cv2.putText(row, caption, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0,), 1, cv2.LINE_AA)
    return row
