"""The plant's own OK and NOK scans, which a model must get right before it serves."""

from pathlib import Path

from flawline.errors import ModelError
from flawline.images import find_images, read_ahead
from flawline.result import Verdict
from flawline_engine.inspection.inspector import Inspector


def check_known_scans(inspector: Inspector, root: Path) -> None:
    """`root` holds ok/ and nok/, or a folder with those two for each model."""
    name = inspector.info.name
    folder = root / name if (root / name).is_dir() else root
    known: dict[Path, str] = {}
    for path in find_images(folder):
        known[path] = path.relative_to(folder).parts[0].upper()
        if known[path] not in (Verdict.OK, Verdict.NOK):
            raise ModelError(f"{path} is in neither ok/ nor nok/, and there is no {root / name}/ with those")
    if not known:
        raise ModelError(f"{folder} holds no known scans: expected image files in ok/ and nok/")
    wrong = []
    for (path, expected), reading in zip(known.items(), read_ahead(list(known), inspector.info.bits), strict=True):
        result = inspector.inspect(reading.result())
        if result.verdict != expected:
            wrong.append(f"{path} is {result.verdict} ({result.error or f'score {result.score:.3f}'})")
    if wrong:
        raise ModelError(f"{name} gets {len(wrong)} of {len(known)} known scans wrong: {'; '.join(wrong[:5])}")
