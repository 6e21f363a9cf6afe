"""Pictures for people: a contact sheet, and the paper's A/B test."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from flawline.patches import fit_patch
from flawline.scan import Pixels
from flawline_training.augmentation.generate import Generated
from flawline_training.augmentation.options import Method
from flawline_training.data.examples import Example

PAIRS_A_ROW, TEST_PAIRS = 5, 10
_SIDE_PX, _CAPTION_PX, _GAP_PX = 128, 22, 4


def contact_sheet(made: Sequence[Generated]) -> Pixels:
    """A row for each method and class, in pairs: what an image was made from, and the image."""
    rows = []
    for (method, label), group in itertools.groupby(made, lambda new: (new.method, new.example.label)):
        shown = list(itertools.islice(group, PAIRS_A_ROW))
        caption = f"{method}, {label}: {'label' if method is Method.PIX2PIX else 'real'} | generated"
        rows.append(_row([(new.origin, new.example.patch) for new in shown], [caption]))
    return np.vstack(rows)


def ab_test(made: Sequence[Generated], unseen: Sequence[Example], rng: np.random.Generator) -> tuple[Pixels, str]:
    """The sheet and its key. Each pair is a generated image and a real one of its class that no generator saw."""
    candidates = [new for new in made if new.method is not Method.CLASSICAL] or list(made)
    unused = [unseen[index] for index in rng.permutation(len(unseen))]
    pairs, captions, key = [], [], []
    for index in rng.permutation(len(candidates)):
        fake, method = candidates[index].example, candidates[index].method
        real = next((example for example in unused if example.label == fake.label), None)
        if real is None:
            continue
        # An item that appeared twice would give itself away as real.
        unused = [example for example in unused if (example.label, example.item) != (real.label, real.item)]
        fake_is_first = rng.random() < 0.5
        pairs.append((fake.patch, real.patch) if fake_is_first else (real.patch, fake.patch))
        captions.append(f"{len(pairs)}. {real.label}: A | B")
        key.append(f"{len(pairs)}. {'A' if fake_is_first else 'B'} is generated, by {method}\n")
        if len(pairs) == TEST_PAIRS:
            break
    rows = [
        _row(pairs[start : start + PAIRS_A_ROW], captions[start : start + PAIRS_A_ROW])
        for start in range(0, len(pairs), PAIRS_A_ROW)
    ]
    return np.vstack(rows), "".join(key)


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
