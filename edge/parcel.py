"""A message's whole content as one array of bytes.

Flower sends every array in requests of its own, which for a ResNet takes longer than the bytes do.
"""

from flwr.app import Array, ArrayRecord, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as Wire


def encoded(content: RecordDict) -> bytes:
    return recorddict_to_proto(content).SerializeToString()


def decoded(body: bytes) -> RecordDict:
    return recorddict_from_proto(Wire.FromString(body))


def wrapped(body: bytes) -> RecordDict:
    record = ArrayRecord()
    record["bytes"] = Array("uint8", (len(body),), "protobuf", body)
    return RecordDict({"parcel": record})


def unwrapped(parcel: RecordDict) -> bytes:
    return parcel.array_records["parcel"]["bytes"].data
