"""Patches as the pieces of `Classify` requests."""

from collections.abc import Iterable, Iterator

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.scan import MAX_PIXELS, RawPixels, Strip, format_of
from flawline.v1 import inspection_pb2 as pb

_MOST_PATCHES, _FULL_BYTES = 256, 4 * 2**20


def batches_of(patches: Iterable[RawPixels], bgr: bool, bits: int | None) -> Iterator[list[bytes | PartError]]:
    """Each patch is encoded, or has its error in its place."""
    batch, size = list[bytes | PartError](), 0
    for patch in patches:
        try:
            pixel_format = format_of(patch, bgr=bgr, bits=bits)
            if not 0 < len(patch) * patch.shape[1] <= MAX_PIXELS:
                raise PartError(Cause.SCAN_SIZE, f"expected 1 to {MAX_PIXELS:,} px, got the shape {patch.shape}")
            batch.append(wire.encode_request(pb.Strip(), Strip(0, pixel_format, patch)))
            size += patch.nbytes
        except PartError as error:
            batch.append(error.with_traceback(None))
        if len(batch) == _MOST_PATCHES or size >= _FULL_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
