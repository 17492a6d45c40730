"""Flower's SuperLink in this process: its state and its Fleet API, and no Control API at all."""

import time
from collections.abc import Mapping
from contextlib import suppress

from flwr.app import Message, Metadata, RecordDict

from edge.transport import flower_private as private
from edge.transport.objects import Tree, assembled, ids_in, pieces_of, without_content

_LIFETIME_SECONDS = 365 * 86_400
"""Deadlines are kept by whoever asks, and not by Flower, which would discard a needed reply."""


class SuperLink:
    def __init__(self) -> None:
        self.fleet_api, self._state, self._run = private.superlink()
        self._store = self._state.object_store

    def register(self, key: bytes) -> int:
        """The node id of this public key."""
        known = self._state.get_node_id_by_public_key(key)
        return known or self._state.create_node("", "", key, 0)

    def release(self, node: int) -> None:
        """Flower would take a killed node for online, and lock it out for a minute."""
        self._state.deactivate_node(node)

    def store(self, contents: Mapping[int, RecordDict], kind: str) -> dict[int, Message]:
        """A message for each node. What their contents share is hashed and held once."""
        messages = {}
        with private.no_object_id_recompute():
            for node, content in contents.items():
                route = (private.SUPERLINK_NODE_ID, node, "", "")
                metadata = Metadata(self._run, "", *route, time.time(), _LIFETIME_SECONDS, kind)
                message, tree, pieces = pieces_of(metadata, content)
                for missing in self._store.preregister(self._run, tree):
                    self._store.put(missing, pieces[missing].deflate())
                messages[node] = without_content(message)
        return messages

    def offer(self, message: Message) -> None:
        """Deliver it on its node's next pull, even if it has been delivered before."""
        self._state.delete_messages({message.metadata.message_id})
        message.metadata.delivered_at = ""
        self._state.store_message_ins(message)

    def withdraw(self, message: Message) -> None:
        self._state.delete_messages({message.metadata.message_id})
        self.discard(message.metadata.message_id)

    def discard(self, root: str) -> None:
        with suppress(KeyError, RecursionError):  # a node can send a tree with a cycle in it
            self._store.delete(root)

    def end_upload(self, session: str) -> None:
        """Flower itself forgets an upload only once its last object has arrived."""
        self._state._cleanup_push_session(session, cleanup_messages=False)

    def holds(self, piece: str) -> bool:
        return bool(self._store.get(piece))

    def content(self, tree: Tree, cap: int) -> RecordDict:
        return assembled(tree, {piece: self._store.get(piece) for piece in ids_in(tree)}, cap)
