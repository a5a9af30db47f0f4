"""Reads the numbers in TensorBoard's event files. It needs tensorboard."""

from collections import defaultdict
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.types_pb2 import DT_BFLOAT16
from tensorboard.util.tensor_util import make_ndarray

EVENT_FRAME = 16  # bytes of length and checksums around each event


def scalars(files: list[Path], warnings: list[str]) -> dict[str, list[tuple[int, float]]]:
    """Each tag's steps and values, without those that a resumed run went back over."""
    series: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for file in files:
        unread = len(file.read_bytes())
        for event in LegacyEventFileLoader(str(file)).Load():
            unread -= event.ByteSize() + EVENT_FRAME
            if event.session_log.status == event.session_log.START:  # purge_step
                for points in series.values():
                    points[:] = [point for point in points if point[0] < event.step]
            for value in event.summary.value:
                tensor = value.tensor
                if value.HasField("simple_value"):
                    number = value.simple_value
                elif tensor.dtype in (0, DT_BFLOAT16) or tensor.tensor_shape.dim:
                    continue  # no tensor, one that NumPy cannot hold, or more than one number
                else:
                    number = make_ndarray(tensor).item()
                points = series[value.tag]
                # A return to the first step may be another run, whose values must then agree.
                if points and points[0][0] != event.step < points[-1][0]:
                    points[:] = [point for point in points if point[0] < event.step]
                points.append((event.step, number))
        if unread > 0:  # the library stops at a bad checksum without a word
            warnings.append(f"{file}: its last {unread:,} bytes are cut short or damaged.")
    return series
