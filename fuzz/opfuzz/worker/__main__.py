"""`python -m opfuzz.worker FD` serves the supervisor or worker at the other end of socket FD."""

import gc
import os
import socket
import sys
from pathlib import Path

from opfuzz._launch.log_relay import log_to_relay
from opfuzz._protocol.channel import Channel
from opfuzz._protocol.messages import Describe, Refusal, Spawned
from opfuzz.worker.process.limits import cap_loading, die_with_parent
from optriage.base.errors import CannotFuzz, InputError

# Cases hold no cycles, and frequent collections would add a fifth to the import of torch.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    die_with_parent()  # loading may block, with nobody watching the socket
    cap_loading()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    log_to_relay()
    folder = Path.cwd()  # made for this worker. From here on, a user's code may move to another.
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    request = channel.receive()
    try:
        from opfuzz.worker.api.harness_file import describe
        from opfuzz.worker.serve.parent import serve, serve_as_child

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
