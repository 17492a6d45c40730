"""A Flower message as the Fleet API moves it: a tree of objects, each of at most 5 MiB."""

import json
from typing import Any

from flwr.app import Message, Metadata, RecordDict

from edge.transport import flower_private as private

Tree = Any
"""Flower's ObjectTree."""


class TooLargeError(ValueError):
    """The objects would unpack to more than is allowed."""


def pieces_of(metadata: Metadata, content: RecordDict) -> tuple[Message, Tree, dict[str, Any]]:
    """The message, its tree, and its objects by id."""
    message = private.make_message(metadata, content)
    vars(metadata)["_message_id"] = message.object_id
    return message, private.get_object_tree(message), private.get_all_nested_objects(message)


def without_content(message: Message) -> Message:
    return private.make_message(message.metadata, RecordDict())


def ids_in(tree: Tree) -> list[str]:
    return list(dict.fromkeys(node.object_id for node in private.iterate_object_tree(tree)))


def assembled(tree: Tree, pieces: dict[str, bytes], cap: float = float("inf")) -> RecordDict:
    if sum(_unpacked_size(piece, pieces) for piece in pieces.values()) > cap:
        raise TooLargeError
    message = private.inflate_object_from_contents(tree.object_id, pieces)
    assert isinstance(message, Message)
    return message.content


def _unpacked_size(piece: bytes, pieces: dict[str, bytes]) -> int:
    """An array may name one chunk many times, and so unpack to far more than was sent."""
    kind, children, length = private.get_object_head_values_from_object_content(piece)
    if kind != "Array":
        return 0
    return sum(len(pieces[children[n]]) for n in json.loads(piece[-length:])["arraychunk_ids"])
