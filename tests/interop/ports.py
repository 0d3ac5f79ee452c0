"""Ports for programs whose address must be known before they start. `freePort` in `harness.mjs` follows the same rule.

Tests run side by side, so a port that is merely free now may be another server's a moment later. These lie below the
range from which the system answers for port 0, and each is claimed by listening on the odd port above it.
"""

import errno
import random
import socket

PORTS = range(20000, 30000, 2)

claims: list[socket.socket] = []


def free_port() -> int:
    """No other test gets it until this process ends, even while nothing listens on it."""
    for port in random.sample(PORTS, len(PORTS)):
        try:
            claims.append(socket.create_server(("127.0.0.1", port + 1)))
            socket.create_server(("127.0.0.1", port)).close()
            return port
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise RuntimeError(f"every port in {PORTS} is taken")
