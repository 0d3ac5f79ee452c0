"""Traces, sent to Rotel, which is an OpenTelemetry collector. The upstream is the Python SDK with its own spans."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import rotel
from mcp import Client
from mcp.client.oauth import BearerAuth

from harness import BINARY, HERE, PATIENCE_SECONDS, Program, environment, python, running, serving
from ports import free_port

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = f"00-{TRACE}-{CALLER}-01"


@dataclass
class Receiver:
    program: Program
    http: str
    grpc: str

    def spans(self, trace=TRACE):
        """Each as its fields and attributes, with its service's name, from what the collector prints."""
        spans = []
        for resource in self.program.output().split("ResourceSpans #")[1:]:
            service = re.search(r"service\.name: Str\((.*)\)", resource)
            for text in resource.split("\nSpan #")[1:]:
                fields = dict(re.findall(r"^    (\w[\w ]*?) *: (.*)$", text, re.MULTILINE))
                attributes = dict(re.findall(r"-> (\S+): \w+\((.*)\)", text))
                spans.append(fields | attributes | {"service": service and service[1]})
        return [span for span in spans if span.get("Trace ID") == trace]

    def child_of(self, parent, **wanted):
        def find():
            children = [span for span in self.spans() if span["Parent ID"] == parent]
            return next((span for span in children if wanted.items() <= span.items()), None)

        return self.program.until(f"receiving a child of {parent} with {wanted}", find)


@pytest.fixture
def receiver():
    http, grpc = free_port(), free_port()
    ports = ["--otlp-http-endpoint", f"127.0.0.1:{http}", "--otlp-grpc-endpoint", f"127.0.0.1:{grpc}"]
    printing = ["--exporter", "blackhole", "--debug-log", "traces", "--debug-log-verbosity", "detailed"]
    with running(Path(rotel.__file__).with_name("rotel-agent"), "start", *ports, *printing) as program:
        program.wait_for_port(http)
        program.wait_for_port(grpc)
        yield Receiver(program, f"http://127.0.0.1:{http}", f"http://127.0.0.1:{grpc}")


@contextmanager
def gateway(receiver, transport="http", **variables):
    script = [python(), HERE / "traced.py", receiver.http, HERE / "upstreams/python_2.py"]
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.http, "OTEL_BSP_SCHEDULE_DELAY": "50"} | variables
    with ExitStack() as stack:
        valetkey = stack.enter_context(serving(env=variables))
        if transport == "stdio":
            valetkey.cli("resource", "add", "studio", "--", *script, "stdio")
        else:
            port = free_port()
            stack.enter_context(running(*script, str(port))).wait_for_port(port)
            valetkey.cli("resource", "add", "studio", "--upstream", f"http://127.0.0.1:{port}/mcp")
        valetkey.add_user("member")
        key = valetkey.cli("key", "create", "--user", "member", "--resource", "studio", "--scope", "create")
        yield valetkey, key


def post(valetkey, key, tool, traceparent=PARENT):
    """A call whose context is in the header alone."""
    version = "2026-07-28"
    meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": tool, "arguments": {"title": "private words"}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}).encode()
    headers = {"Authorization": f"Bearer {key['key']}", "Accept": "application/json", "traceparent": traceparent}
    headers |= {"Mcp-Protocol-Version": version, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    request = Request(f"{valetkey.issuer}/mcp/studio", body, headers)
    with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as answer:
        return json.load(answer)


@pytest.mark.anyio
@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("http", "legacy"), ("stdio", "auto")])
async def test_a_trace_goes_from_the_client_through_the_gateway_to_the_server(receiver, transport, mode):
    with gateway(receiver, transport) as (valetkey, key):
        async with Client(f"{valetkey.issuer}/mcp/studio", auth=BearerAuth(key["key"]), mode=mode) as client:
            await client.call_tool("list_media", meta={"traceparent": PARENT})
        server = receiver.child_of(CALLER, service="valetkey", Kind="SPAN_KIND_SERVER")
        passed_on = receiver.child_of(server["ID"], service="valetkey", Kind="SPAN_KIND_CLIENT")
        upstreams = receiver.child_of(passed_on["ID"], service="studio")
        for name in ["Name", "mcp.method.name", "gen_ai.tool.name", "gen_ai.operation.name"]:
            assert server[name] == passed_on[name] == upstreams[name], name
        assert (server["Name"], server["valetkey.outcome"]) == ("tools/call list_media", "ok")
        assert (server["user.name"], server["valetkey.credential.id"]) == ("member", key["id"])
        assert passed_on["network.transport"] == ("pipe" if transport == "stdio" else "tcp")
        assert "error.type" not in server
        records = valetkey.program.until("recording", lambda: valetkey.cli("calls", "list"))
        assert [record["trace_id"] for record in records] == [TRACE]


def test_errors_and_refusals_are_marked_and_no_argument_is_sent_over_grpc(receiver):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.grpc, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    with gateway(receiver, OTEL_SERVICE_NAME="edge", **variables) as (valetkey, key):
        for tool, name, error in [
            ("render", "tools/call render", "tool_error"),
            ("delete_account", "tools/call delete_account", "blocked_action"),
            ("invented", "tools/call", "unknown_action"),
        ]:
            assert post(valetkey, key, tool)["result"]["isError"]
            span = receiver.child_of(CALLER, service="edge", **{"gen_ai.tool.name": tool})
            assert (span["Name"], span["error.type"], span["Status code"]) == (name, error, "STATUS_CODE_ERROR")
            assert (span["jsonrpc.request.id"], span["mcp.protocol.version"]) == ("7", "2026-07-28")
        ours = [span for span in receiver.spans() if span["service"] == "edge"]
        assert len(ours) == 4
        assert "private words" not in str(ours)
        assert key["key"] not in receiver.program.output()


def test_the_last_spans_are_sent_at_shutdown_and_none_that_the_caller_does_not_sample(receiver):
    unsampled = "1" * 32
    variables = {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    with gateway(receiver, **variables) as (valetkey, key):
        post(valetkey, key, "list_media", f"00-{unsampled}-{CALLER}-00")
        post(valetkey, key, "list_media")
    receiver.child_of(CALLER, service="valetkey")
    assert [span for span in receiver.spans(unsampled) if span["service"] == "valetkey"] == []


def test_calls_go_on_while_the_receiver_is_away(receiver):
    with gateway(receiver, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}") as (valetkey, key):
        post(valetkey, key, "list_media")
        valetkey.program.wait_for_output("ExportError")
        assert post(valetkey, key, "list_media")["result"]["content"][0]["text"] == "two films"


def test_an_endpoint_that_cannot_work_is_named_at_the_start(tmp_path):
    command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--data-dir", tmp_path]
    variables = environment({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"})
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 1
    assert "must begin with http://" in done.stderr
