"""Read the scalars in a TensorBoard event file."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.series import Sample
from gpu_repro.recording.metrics.sources import MetricSource

# The part of TensorBoard's event.proto that holds scalars; protobuf skips the rest. The `tensorboard` package has
# all of it, but brings gRPC and NumPy along, and its reader imports TensorFlow.
MESSAGES = {
    "Shape": ["repeated bytes dim 2"],
    "Tensor": [
        "optional int32 dtype 1",
        "optional Shape tensor_shape 2",
        "optional bytes tensor_content 4",
        "repeated float float_val 5",
        "repeated double double_val 6",
    ],
    "Value": ["optional bytes tag 1", "optional float simple_value 2", "optional Tensor tensor 8"],
    "Summary": ["repeated Value value 1"],
    "Event": ["optional int64 step 2", "optional Summary summary 5"],
}
FLOAT_FORMATS = {1: "<f", 2: "<d"}  # `struct` formats for TensorFlow's DT_FLOAT and DT_DOUBLE
RECORD_HEADER = struct.Struct("<Q4x")  # a record's length, and a checksum of that
CHECKSUM_BYTES = 4  # after a record
MAX_EVENT_BYTES = 16 << 20  # larger events are graphs and videos


def _samples(path: Path) -> Iterator[Sample]:
    """Yield every scalar in the file, named by its tag."""
    from google.protobuf.message import DecodeError  # protobuf is slow to import

    try:
        for record in _records(path):
            event = _event_class().FromString(record)
            for value in event.summary.value:
                if (number := _scalar(value)) is not None:
                    yield Sample(value.tag.decode(errors="replace"), number, event.step)
    except (DecodeError, struct.error):
        raise Unreadable("is damaged, or not a TensorBoard event file") from None


@functools.cache
def _event_class() -> Any:
    """Build the protobuf class for an `Event` from MESSAGES."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="event.proto")
    constants = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for label, type_name, name, number in map(str.split, fields):
            field = message.field.add(name=name, number=int(number))
            field.label = getattr(constants, f"LABEL_{label.upper()}")
            if type_name in MESSAGES:
                field.type = constants.TYPE_MESSAGE
                field.type_name = f".{type_name}"
            else:
                field.type = getattr(constants, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


def _records(path: Path) -> Iterator[bytes]:
    """Yield the serialised events of a file in TFRecord format, but for those too large to hold scalars."""
    truncated = "is cut short; have the script close its TensorBoard writer"
    file_size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(RECORD_HEADER.size):
            if len(header) < RECORD_HEADER.size:
                raise Unreadable(truncated)
            (length,) = RECORD_HEADER.unpack(header)
            end = file.tell() + length + CHECKSUM_BYTES
            if end > file_size:
                raise Unreadable(truncated)
            if length <= MAX_EVENT_BYTES:
                yield file.read(length)
            file.seek(end)


def _scalar(value: Any) -> float | None:
    """Return the number in a summary value, or None. PyTorch logs a `simple_value`, and TensorFlow a 0-d tensor."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in FLOAT_FORMATS or tensor.tensor_shape.dim:
        return None
    if tensor.tensor_content:
        return float(struct.unpack(FLOAT_FORMATS[tensor.dtype], tensor.tensor_content)[0])
    numbers = tensor.float_val or tensor.double_val
    return float(numbers[0]) if numbers else None


SOURCE = MetricSource(
    well_known_names=r".*\.tfevents\..*",
    reads=lambda path: "tfevents" in path.name,
    samples=_samples,
    run_specific_part=r"(?<=tfevents).*",  # a time, a host name and a process id
    has_timestamps=True,
)
