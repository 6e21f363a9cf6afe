"""Which images were generated, and from which real ones, so that neither is ever counted as evidence."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from flawline.atomic import write_atomically
from flawline.errors import FlawlineError

MANIFEST, PREFIX = "generated.json", "generated_"


@dataclass(frozen=True)
class _Manifest:
    sources: list[str]
    """Fingerprints of the images that the generators saw."""


def write_manifest(folder: Path, sources: Iterable[str]) -> None:
    write_atomically(folder / MANIFEST, msgspec.json.encode(_Manifest(sorted(set(sources)))))


def is_generated(path: Path) -> bool:
    return path.name.startswith(PREFIX)


def sources_of(paths: Iterable[Path]) -> set[str]:
    """What the generated ones among these images were made from. Each has a manifest in a folder above it."""
    manifests, sources = set[Path](), set[str]()
    for folder in {path.parent for path in paths if is_generated(path)}:
        above = (parent / MANIFEST for parent in (folder.absolute(), *folder.absolute().parents))
        if not (manifest := next(filter(Path.is_file, above), None)):
            raise FlawlineError(f"{folder} holds generated images without their {MANIFEST}: keep the folder whole")
        manifests.add(manifest)
    for manifest in manifests:
        try:
            sources.update(msgspec.json.decode(manifest.read_bytes(), type=_Manifest).sources)
        except msgspec.DecodeError as error:
            raise FlawlineError(f"{manifest} is damaged: {error}") from error
    return sources
