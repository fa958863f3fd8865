"""`python -m opfuzz.worker FD` serves the supervisor or worker at the other end of socket FD."""

import os
import socket
import sys
from pathlib import Path

from opfuzz._log_relay import log_to_relay
from opfuzz._protocol import Channel, Describe, Refusal, Spawned
from opfuzz.worker._limits import cap_loading, die_with_parent
from optriage._errors import CannotFuzz, InputError


def main() -> None:
    die_with_parent()  # loading may block, with nobody watching the socket
    cap_loading()
    log_to_relay()
    folder = Path.cwd()  # made for this worker. From here on, a user's code may move to another.
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    request = channel.receive()
    try:
        from opfuzz.worker._describe import describe
        from opfuzz.worker._server import serve, serve_as_child

        if isinstance(request, Describe):
            channel.send(describe(request.loads, request.device, request.harness))
        elif isinstance(request, Spawned):
            serve_as_child(channel, request, folder)
        else:
            serve(channel, request, folder)
    except (InputError, CannotFuzz) as error:
        channel.send(Refusal(str(error), isinstance(error, InputError)))


if __name__ == "__main__":
    main()
    os._exit(0)  # torch takes a third of a second to shut down
