"""MP4 files made of packets that are already encoded."""

from __future__ import annotations

import io
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, NamedTuple

import av

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.lerobot.stored_file import OpenFile
from rlds_dataset_mod.records.framing import ByteSink
from rlds_dataset_mod.storage.json_files import digest
from rlds_dataset_mod.storage.temporary import temporary_file

# lerobot 0.6.1 compares times in float32, which fails for some frames past 1,024 seconds.
MAX_FILE_SECONDS = 1000


class Packet(NamedTuple):
    data: bytes
    position: int  # Of its frame, in the order in which frames are shown.
    is_keyframe: bool


@dataclass(frozen=True)
class Video:
    """One camera in one episode."""

    packets: Sequence[Packet]  # In the order of decoding. Their positions count from 0 without a gap.
    first: int  # The position of the first step's frame. Those before it are only there to decode it.
    delay: int  # No packet lies more than this many places after its position.
    parameters: str  # Equal for videos that can share a file, if their delay is equal too.
    template: Callable[[], AbstractContextManager[av.VideoStream]]  # Opens a stream with those parameters.
    file: bytes | None = None  # An MP4 file with just these packets, if there is one already.

    @property
    def size(self) -> int:
        return sum(len(packet.data) for packet in self.packets)


def stream_parameters(stream: av.VideoStream) -> str:
    """What a file states once for all its packets. Some codecs leave the colours to the file."""
    context = stream.codec_context
    colours = context.colorspace, context.color_range, context.color_primaries, context.color_trc
    header = (context.extradata or b"").hex()
    return digest([context.codec.canonical_name, header, context.height, context.width, *map(int, colours)])


def delay_of(packets: Iterable[Packet]) -> int:
    """Rounded up to what encoders with B-frames use, so that a camera's episodes can share a file."""
    least = max(number - packet.position for number, packet in enumerate(packets))
    return least and max(least, 2)


@contextmanager
def open_stream(file: IO[bytes] | OpenFile | str) -> Iterator[av.VideoStream]:
    with av.open(file, "r", format="mp4") as container:
        yield container.streams.video[0]


def read_packets(stream: av.VideoStream, rate: Fraction) -> Iterator[Packet]:
    """Of a file that was written here, whose frames are evenly spaced from time 0."""
    assert stream.time_base and isinstance(stream.container, av.container.InputContainer)
    frames_a_tick = float(stream.time_base * rate)
    for packet in stream.container.demux(stream):
        if packet.pts is not None:
            yield Packet(bytes(packet), round(packet.pts * frames_a_tick), packet.is_keyframe)


@contextmanager
def _scratch_file() -> Iterator[tuple[IO[bytes], str]]:
    """Also a path for FFmpeg. On Linux the file needs no name, so a killed worker does not leave it."""
    is_named = sys.platform != "linux"
    with temporary_file(".mp4" if is_named else None) as file:
        path = file.name if is_named else f"/proc/self/fd/{file.fileno()}"
        try:
            yield file, path
        except OSError as error:
            if error.filename == path:  # Which would tell the user nothing.
                raise OSError(error.errno, error.strerror) from None
            raise


class Mp4Writer(ExitStack):
    """Writes videos end to end. It needs a temporary file, since an MP4's index goes to its start last."""

    def __init__(self, rate: Fraction, delay: int) -> None:
        super().__init__()
        self._tick, self._delay = 1 / rate, delay
        self.frames = self.size = 0

    def start(self, template: av.VideoStream) -> None:
        self._scratch, self._path = self.enter_context(_scratch_file())
        self._output = av.open(self._path, "w", "mp4", options={"movflags": "faststart"})
        self.callback(self._abandon)
        self._stream = self._output.add_stream_from_template(template, opaque=True)
        self._stream.time_base = self._tick

    def add(self, packets: Iterable[Packet]) -> None:
        start = self.frames  # Times come from the count of frames, since summed durations drift.
        for data, position, is_keyframe in packets:
            packet = av.Packet(len(data))  # FFmpeg's own buffer has the padding that it reads into.
            packet.update(data)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, self._tick, is_keyframe
            packet.pts, packet.dts, packet.duration = start + position, self.frames - self._delay, 1
            self._output.mux_one(packet)
            self.frames += 1
            self.size += len(data)

    def finish(self, file: ByteSink) -> None:
        self._output.close()
        with open_stream(self._path) as stream:
            if stream.frames != self.frames:
                raise RldsModError(f"PyAV wrote {stream.frames:,} of a video's {self.frames:,} frames.")
        shutil.copyfileobj(self._scratch, file, 1 << 20)
        self.close()

    def _abandon(self) -> None:
        with suppress(av.FFmpegError):  # It would hide the error that ended the writing.
            self._output.close()


def as_file(video: Video, rate: Fraction) -> bytes:
    if video.file:
        return video.file
    file = io.BytesIO()
    with video.template() as template, Mp4Writer(rate, video.delay) as writer:
        writer.start(template)
        writer.add(video.packets)
        writer.finish(file)
    return file.getvalue()
