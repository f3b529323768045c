"""Takes one OTLP export, and prints it as the official schema reads it."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2


class Collector(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        export = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
        export.DiscardUnknownFields()
        content = MessageToDict(export, use_integers_for_enums=True)
        whole = export.ByteSize() == len(body)
        print(json.dumps([self.path, self.headers["content-type"], whole, content]))
        self.send_response(200)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Collector)
print(server.server_port, flush=True)
server.handle_request()
