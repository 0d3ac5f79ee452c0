"""Runs a Python script with OpenTelemetry's SDK turned on. Its arguments are the receiver's URL, the script, and
the script's own."""

import runpy
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

if __name__ == "__main__":
    _, receiver, *sys.argv = sys.argv
    provider = TracerProvider(resource=Resource({"service.name": "studio"}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{receiver}/v1/traces")))
    trace.set_tracer_provider(provider)
    runpy.run_path(sys.argv[0], run_name="__main__")
