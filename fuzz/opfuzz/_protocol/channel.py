"""Sends whole messages over a socket."""

import socket
import struct
from typing import Any

import msgspec

from opfuzz._protocol.messages import Message
from optriage.case.codec import pack

_LENGTH = struct.Struct("<I")
_decode = msgspec.msgpack.Decoder(Message).decode


class Channel:
    """Whole messages over a stream socket. Raises EOFError once the other end is gone."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Message) -> None:
        self.send_packed(pack(message))

    def send_packed(self, data: bytes) -> None:
        try:
            self.socket.sendall(_LENGTH.pack(len(data)) + data)
        except ConnectionError:
            raise EOFError from None

    def receive(self) -> Any:
        return _decode(self._read(_LENGTH.unpack(self._read(_LENGTH.size))[0]))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                chunk = self.socket.recv(size - len(data))
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise EOFError
            data += chunk
        return data
