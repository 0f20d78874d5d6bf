"""What a keyframe of H.264 or HEVC promises, which an MP4 file's own mark does not say."""

from __future__ import annotations

from collections.abc import Iterator

_H264_SLICE, _H264_IDR_SLICE = 1, 5
_H264_INTRA_SLICE_TYPES = (2, 4)  # Modulo 5.
_HEVC_IDR_SLICES = (19, 20)
_HEAD_BYTES = 8


def resets_decoder(codec: str, extradata: bytes, keyframe: bytes) -> bool:
    """Whether nothing after it refers to anything before it. H.264 and HEVC call such a picture IDR."""
    heads = _unit_heads(codec, extradata, keyframe)
    if codec == "h264":
        return any(head[0] & 31 == _H264_IDR_SLICE for head in heads)
    return codec != "hevc" or any((head[0] >> 1) & 63 in _HEVC_IDR_SLICES for head in heads)


def is_whole_picture(codec: str, extradata: bytes, keyframe: bytes) -> bool:
    """False for H.264's intra refresh, which marks as keyframes pictures that renew only a stripe."""
    heads = _unit_heads(codec, extradata, keyframe) if codec == "h264" else ()
    return all(
        _slice_type(head) % 5 in _H264_INTRA_SLICE_TYPES for head in heads if head[0] & 31 == _H264_SLICE
    )


def _unit_heads(codec: str, extradata: bytes, packet: bytes) -> Iterator[bytes]:
    """A packet is a row of units, each after its size. The stream's header says how many bytes a size has."""
    header = extradata[4:5] if codec == "h264" else extradata[21:22]
    place, width = 0, (int.from_bytes(header, "big") & 3) + 1
    while (unit := place + width) < len(packet):
        yield packet[unit : unit + _HEAD_BYTES]
        place = unit + int.from_bytes(packet[place:unit], "big")


def _slice_type(head: bytes) -> int:
    """The second of the Exp-Golomb numbers that follow the unit's first byte."""
    bits = "".join(f"{byte:08b}" for byte in head[1:])
    bits = bits[2 * bits.find("1") + 1 :]
    return int(bits[: 2 * bits.find("1") + 1] or "0", 2) - 1
