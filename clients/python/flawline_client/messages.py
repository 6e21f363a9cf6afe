"""Checking the caller's arrays, and turning them into the messages that a server is sent."""

from collections.abc import Iterable, Iterator

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.scan import MAX_PIXELS, RawPixels, Strip, format_of
from flawline.v1 import inspection_pb2 as pb

_STRIP_BYTES = 2**20
"""Larger blocks are split, so that copying, sending and inspecting overlap."""
_BATCH_PATCHES, _BATCH_BYTES = 256, 4 * 2**20
"""A batch is full when it reaches either."""


class StripEncoder:
    """For the blocks of one part or one web, in order. A bad id or block raises a PartError."""

    def __init__(self, header: pb.Strip, part_id: str, *, bgr: bool, bits: int | None, is_web: bool = False) -> None:
        _check_id(part_id)
        self._header = pb.Strip(part_id=part_id)
        self._header.MergeFrom(header)
        self._bgr, self._bits, self._is_web = bgr, bits, is_web
        self._rows = self._pixels = 0

    def encode(self, block: RawPixels) -> Iterator[bytes]:
        pixel_format = format_of(block, bgr=self._bgr, bits=self._bits)
        self._pixels += len(block) * block.shape[1]
        if self._pixels > MAX_PIXELS and not self._is_web:
            raise PartError(Cause.SCAN_SIZE, f"the scan has over {MAX_PIXELS:,} px: for a web, use inspect_web")
        row_bytes = max(1, block[:1].nbytes)
        strip_rows = max(1, _STRIP_BYTES // row_bytes)
        for top in range(0, len(block), strip_rows):
            strip = Strip(self._rows, pixel_format, block[top : top + strip_rows])
            self._rows += len(strip.pixels)
            yield wire.encode_request(self._header, strip)

    def end(self) -> bytes:
        """The message that says that the part is complete."""
        last = pb.Strip(first_line=self._rows, last=True)
        last.MergeFrom(self._header)
        return pb.InspectStreamRequest(strip=last).SerializeToString()


def _check_id(text: str) -> None:
    is_unicode = text.encode(errors="replace").decode() == text
    if len(text) > wire.MAX_ID_LENGTH or not is_unicode:
        raise PartError(Cause.MALFORMED_SCAN, f"an id must be Unicode text of at most {wire.MAX_ID_LENGTH} characters")


def encode_patches(patches: Iterable[RawPixels], *, bgr: bool, bits: int | None) -> Iterator[list[bytes | PartError]]:
    """In batches, one for each `Classify` request. A bad patch has its error in its place."""
    batch, batch_bytes = list[bytes | PartError](), 0
    for patch in patches:
        try:
            pixel_format = format_of(patch, bgr=bgr, bits=bits)
            if not 0 < len(patch) * patch.shape[1] <= MAX_PIXELS:
                raise PartError(Cause.SCAN_SIZE, f"expected 1 to {MAX_PIXELS:,} px, got the shape {patch.shape}")
            batch.append(wire.encode_request(pb.Strip(), Strip(0, pixel_format, patch)))
            batch_bytes += patch.nbytes
        except PartError as error:
            batch.append(error.with_traceback(None))
        if len(batch) == _BATCH_PATCHES or batch_bytes >= _BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    yield batch
