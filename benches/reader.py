"""reader.rs with a guard that follows the feed, with one that asks about each call, and with none."""

import json
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench import Start
from instance import Instance
from load import JSON, Work
from programs import free_port, serving
from turns import Side

NAMES = {"following": "following guard", "asking": "asking guard", "none": "no guard"}


def side(guard: str, instance: Instance) -> Start:
    """A valetkey of its own is the server's partner, so that the CPU time of both counts."""

    def start(stack: ExitStack) -> Side:
        port = free_port()
        variables = {
            "GUARD": guard,
            "VALETKEY_ISSUER": f"http://127.0.0.1:{instance.port}",
            "VALETKEY_RESOURCE_URI": f"http://127.0.0.1:{port}",
            "VALETKEY_CLIENT_ID": instance.resource_id,
            "VALETKEY_CLIENT_SECRET": instance.resource_secret,
        }
        valetkey = None if guard == "none" else stack.enter_context(instance.serving())
        server = stack.enter_context(serving([os.path.abspath(os.environ["READER_BIN"])], port, None, env=variables))

        def finish(answered: int) -> None:
            server.stop()
            if valetkey:
                valetkey.stop()
                for table in ["SELECT SUM(allowed) FROM usage_totals", "SELECT SUM(count) FROM calls"]:
                    if (counted := instance.database.number(table)) < answered:
                        raise SystemExit(f"{table} gives only {counted} of {answered} calls.")

        # Each key comes with ten different arguments.
        bodies = [json.dumps({"folder": "films", "page": page}) for page in range(10)]
        work = Work("/media", JSON, "done", [(f"Bearer {key}", body) for body in bodies for key in instance.keys()])
        return Side(NAMES[guard], replace(server, partner=valetkey), partial(work.on, server), finish=finish)

    return start
