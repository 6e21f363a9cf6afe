"""Between the vocabulary and the protobuf messages, in both directions."""

import math
from collections.abc import Sequence
from dataclasses import asdict, fields
from enum import StrEnum

import numpy as np

from flawline.classification import Classification, ClassifierInfo
from flawline.errors import Cause, PartError
from flawline.mask import Mask
from flawline.metadata import Extent, Geometry
from flawline.result import Defect, ModelInfo, Result, Verdict
from flawline.scan import PixelFormat, Strip
from flawline.served import ServedInfo
from flawline.v1 import inspection_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["InspectionService"].full_name
MAX_ID_LENGTH = 256
MAX_OUTCOMES = 256
_MAX_RUNS = 1_000_000
"""Runs add up to at most MAX_PIXELS, so this many take under 1.6 MB. The defects take under 1.5 MB."""
_LENGTH_DELIMITED, _MORE_FOLLOWS = 2, 0x80
"""In protobuf's encoding: the wire type of bytes and messages, and the flag on each byte of a number but its last."""

_FORMATS = {member: pb.PixelFormat.Value(f"PIXEL_FORMAT_{member.name}") for member in PixelFormat}
_VERDICTS = {member: pb.Verdict.Value(f"VERDICT_{member.name}") for member in Verdict}
_CAUSES = {Cause[name.removeprefix("CAUSE_")]: number for name, number in pb.Cause.items()}
_FORMAT_OF = {number: member for member, number in _FORMATS.items()}
_VERDICT_OF = {number: member for member, number in _VERDICTS.items()}
_CAUSE_OF = {number: member for member, number in _CAUSES.items()}


class GatewayCause(StrEnum):
    """Why a PLC was shown no verdict, where no inspection failed. An `Outcome` names one of these, or a `Cause`."""

    NO_SCAN = "no_scan"
    AMBIGUOUS_SCAN = "ambiguous_scan"
    TIMEOUT = "timeout"
    PLC_RESTART = "plc_restart"
    MISSED_TRIGGER = "missed_trigger"
    NOT_SHOWN = "not_shown"


def encode_request(header: pb.Strip, strip: Strip) -> bytes:
    """A request for any call that takes a strip: each has it as field 1, so several of these joined are a batch.

    The pixels' field is framed here, so that they are copied once where protobuf would copy them three times. In ms
    of CPU time on an AMD EPYC (Zen 3), with a scan of 1395×3335 px in the client's messages of 1 MiB:

                              here    protobuf
        Mono8 scan            0.22    0.67
        RGB8 scan             1.4     3.0
        strip of 128 rows     0.01    0.02
    """
    pixels = np.ascontiguousarray(strip.pixels, _dtype(strip.pixel_format))
    layout = pb.Strip(width=pixels.shape[1], pixel_format=_FORMATS[strip.pixel_format], first_line=strip.first_line)
    # Fields may come in any order, so two messages joined are one.
    other_fields = header.SerializeToString() + layout.SerializeToString()
    before_pixels = other_fields + _field_prefix(pb.Strip.PIXELS_FIELD_NUMBER, pixels.nbytes)
    before_strip = _field_prefix(pb.InspectStreamRequest.STRIP_FIELD_NUMBER, len(before_pixels) + pixels.nbytes)
    return b"".join([before_strip, before_pixels, pixels.data])


def _field_prefix(number: int, size: int) -> bytes:
    """What goes before a field of `size` bytes: its tag, and then the size, seven bits at a time from the lowest."""
    prefix = [number << 3 | _LENGTH_DELIMITED]
    while size > 0x7F:
        prefix.append(size & 0x7F | _MORE_FOLLOWS)
        size >>= 7
    return bytes([*prefix, size])


def decode_strip(message: pb.Strip) -> Strip:
    data, width = message.pixels, message.width
    if not data:
        return Strip(message.first_line, PixelFormat.MONO8, np.zeros((0, 0), np.uint8))
    pixel_format = _FORMAT_OF.get(message.pixel_format)
    if pixel_format is None:
        raise _malformed(f"pixel_format is {message.pixel_format}: set it to one of {', '.join(PixelFormat)}")
    channels, dtype = pixel_format.channels, _dtype(pixel_format)
    line_bytes = width * channels * dtype.itemsize
    stride = message.row_stride or line_bytes
    if not width:
        raise _malformed("width is 0: set it to the number of pixels in a line")
    if stride < line_bytes:
        raise _malformed(f"row_stride is {stride}, but {width} px of {pixel_format} take {line_bytes} bytes")
    if 0 < len(data) % stride < line_bytes:
        raise _malformed(
            f"{len(data)} bytes are not whole lines of {stride} bytes ({width} px of {pixel_format}): "
            "check width, pixel_format and row_stride"
        )
    # The last row may come without its padding.
    rows = math.ceil(len(data) / stride)
    pixels = np.ndarray((rows, width, channels), dtype, data, strides=(stride, channels * dtype.itemsize, 1))
    return Strip(message.first_line, pixel_format, pixels[:, :, 0] if channels == 1 else pixels)


def _dtype(pixel_format: PixelFormat) -> np.dtype[np.generic]:
    return np.dtype("u1" if pixel_format.bits == 8 else "<u2")


def _malformed(message: str) -> PartError:
    return PartError(Cause.MALFORMED_SCAN, message)


def encode_result(result: Result) -> pb.Result:
    message = pb.Result(
        part_id=result.part_id,
        verdict=_VERDICTS[result.verdict],
        score=result.score,
        threshold=result.threshold,
        defect_count=result.defect_count,
        cause=_CAUSES.get(result.cause or Cause.UNSPECIFIED, pb.CAUSE_UNSPECIFIED),
        error=result.error or "",
        model=result.model,
        model_sha256=result.model_sha256,
        backend=result.backend,
        timings_ms=result.timings_ms,
        deadline_ms=result.deadline_ms or 0,
        brightness=result.brightness or 0,
        focus=result.focus or 0,
    )
    for defect in result.defects:
        message.defects.add(**vars(defect))
    if result.mask_runs is not None:
        message.mask.CopyFrom(encode_mask(result.mask_runs))
    return message


def encode_mask(mask: Mask) -> pb.Mask:
    while len(mask.runs) > _MAX_RUNS:
        mask = mask.coarsened()
    return pb.Mask(width=mask.width, lines=mask.lines, cell_px=mask.cell_px, runs=mask.runs.tolist())


def decode_mask(message: pb.Mask) -> Mask:
    return Mask(message.lines, message.width, np.array(message.runs, np.int64), message.cell_px)


def decode_result(message: pb.Result) -> Result:
    """A verdict that this release does not know is an ERROR."""
    verdict = _VERDICT_OF.get(message.verdict, Verdict.ERROR)
    failed = verdict is Verdict.ERROR
    return Result(
        message.part_id,
        verdict,
        score=message.score,
        threshold=message.threshold,
        defects=tuple(map(_decode_defect, message.defects)),
        defect_count=message.defect_count,
        mask_runs=None if failed else decode_mask(message.mask),
        cause=_CAUSE_OF.get(message.cause, Cause.UNSPECIFIED) if failed else None,
        error=(message.error or f"the server sent the unknown verdict {message.verdict}") if failed else None,
        model=message.model,
        model_sha256=message.model_sha256,
        backend=message.backend,
        timings_ms=dict(message.timings_ms),
        deadline_ms=message.deadline_ms or None,
        brightness=message.brightness or None,
        focus=message.focus or None,
    )


def _decode_defect(message: pb.Defect) -> Defect:
    has_scale = message.HasField("area_mm2")
    return Defect(
        x=message.x,
        y=message.y,
        width=message.width,
        height=message.height,
        area_px=message.area_px,
        peak_score=message.peak_score,
        width_mm=message.width_mm if has_scale else None,
        height_mm=message.height_mm if has_scale else None,
        area_mm2=message.area_mm2 if has_scale else None,
        kind=message.kind or None,
        confidence=message.confidence if message.HasField("confidence") else None,
    )


def encode_classifications(info: ClassifierInfo, found: Sequence[Classification]) -> pb.ClassifyResponse:
    response = pb.ClassifyResponse(model=info.name, model_sha256=info.sha256, labels=info.labels)
    for answer in found:
        response.results.add(
            label=answer.label,
            confidence=answer.confidence,
            confidences=answer.confidences.values(),
            error=answer.error,
        )
    return response


def decode_classifications(response: pb.ClassifyResponse) -> list[Classification]:
    labels = list(response.labels)
    return [
        Classification(
            label=answer.label,
            confidence=answer.confidence,
            # An error has none.
            confidences=dict(zip(labels, answer.confidences, strict=False)),
            error=answer.error or None,
        )
        for answer in response.results
    ]


def encode_classifier(info: ClassifierInfo) -> pb.Classifier:
    return pb.Classifier(**asdict(info))


def decode_classifier(message: pb.Classifier) -> ClassifierInfo:
    return ClassifierInfo(
        **_served_fields(message),
        labels=tuple(message.labels),
        min_confidence=message.min_confidence,
        bits=message.bits or None,
    )


def encode_model(info: ModelInfo) -> pb.Model:
    model = asdict(info)
    geometry = model.pop("geometry")
    del geometry["ignored"]
    return pb.Model(**model, **geometry)


def decode_model(message: pb.Model) -> ModelInfo:
    width, lines = (Extent(extent.min, extent.typical, extent.max) for extent in (message.width, message.lines))
    return ModelInfo(
        **_served_fields(message),
        threshold=message.threshold,
        geometry=Geometry(width, lines, message.full_turn, message.px_per_mm or None),
        bits=message.bits or None,
        demo=message.demo,
    )


def _served_fields(message: pb.Model | pb.Classifier) -> dict[str, str]:
    return {field.name: getattr(message, field.name) for field in fields(ServedInfo)}
