"""Works around a lost wake-up in the Traffic Manager that hangs world.tick().

The client of 0.9.16 signals each step without holding the lock, so now and then the signal is lost
and `world.tick()` waits for ever. Leaving synchronous mode signals again. The Python call for that
needs a lock that the stuck tick holds, but the Traffic Manager's own RPC port does not.
"""

import socket

import msgpack

_TIMEOUT_S = 2.0


def wake_traffic_manager(port: int) -> None:
    """Makes this process's Traffic Manager take one step, and leaves it synchronous."""
    # In one packet, so that the mode is back before the step is over.
    calls = [[0, 0, "set_synchronous_mode", [False]], [0, 1, "set_synchronous_mode", [True]]]
    with socket.create_connection(("127.0.0.1", port), _TIMEOUT_S) as connection:
        connection.sendall(b"".join(map(msgpack.packb, calls)))
        replies = msgpack.Unpacker(connection.makefile("rb", buffering=0))
        for _ in calls:
            if (error := next(replies, [1, 0, "no answer"])[2]) is not None:
                raise ConnectionError(f"the Traffic Manager refused to wake: {error}")
