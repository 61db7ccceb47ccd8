"""The scalars in a TensorBoard event file."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.series import Sample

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
DTYPES = {1: "<f", 2: "<d"}
HEADER, CHECKSUM = struct.Struct("<Q4x"), 4
MAX_EVENT = 16 << 20  # larger ones are graphs and videos


@functools.cache
def _event_class() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="event.proto"), descriptor_pb2.FieldDescriptorProto
    for message, fields in MESSAGES.items():
        declared = file.message_type.add(name=message)
        for label, kind, name, number in map(str.split, fields):
            field = declared.field.add(name=name, number=int(number), label=getattr(kinds, f"LABEL_{label.upper()}"))
            field.type = getattr(kinds, "TYPE_MESSAGE" if kind in MESSAGES else f"TYPE_{kind.upper()}")
            if kind in MESSAGES:
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


def event_samples(path: Path) -> Iterator[Sample]:
    try:
        for event in map(_event_class().FromString, _records(path)):
            for value in event.summary.value:
                if (number := _scalar(value)) is not None:
                    yield Sample(value.tag.decode(errors="replace"), number, event.step)
    except (DecodeError, struct.error):
        raise Unreadable("is damaged, or not a TensorBoard event file") from None


def _records(path: Path) -> Iterator[bytes]:
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(HEADER.size):
            length = HEADER.unpack(header)[0] if len(header) == HEADER.size else size
            if (end := file.tell() + length + CHECKSUM) > size:
                raise Unreadable("is cut short; have the script close its TensorBoard writer")
            if length <= MAX_EVENT:
                yield file.read(length)
            file.seek(end)


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in DTYPES or tensor.tensor_shape.dim:
        return None
    if tensor.tensor_content:
        return float(struct.unpack(DTYPES[tensor.dtype], tensor.tensor_content)[0])
    return next(iter(tensor.float_val or tensor.double_val), None)
