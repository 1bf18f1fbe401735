"""Enough of a W&B server, on loopback, for the real client to start, resume and sync runs."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = 0
        self.histories = {}  # The rows of each run, by its id.
        self.deleted = {}  # By id, the status with which the run is refused.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer_query(self, query, variables):
        name = variables.get("name")
        if "upsertBucket" in query:
            if name in self.deleted:
                message = f"run {name} was previously created and deleted; try a new run id"
                return self.deleted[name], {"errors": [{"message": message}]}
            project = {"id": "p", "name": "p", "entity": {"id": "team", "name": "team"}}
            bucket = {"id": variables.get("id") or name, "name": name or variables["id"], "project": project}
            return 200, {"data": {"upsertBucket": {"bucket": bucket, "inserted": True}}}
        if "RunResumeStatus" in query and (rows := self.histories.get(name)):
            bucket = {"id": name, "name": name, "summaryMetrics": "{}", "config": "{}", "eventsTail": "[]"}
            bucket |= {"historyLineCount": len(rows), "historyTail": json.dumps([json.dumps(rows[-1])])}
            bucket |= {"logLineCount": 0, "eventsLineCount": 0, "wandbConfig": '{"t": {}}'}
            return 200, {"data": {"model": {"bucket": bucket}}}
        if "createRunFiles" in query:
            return 200, {"data": {"createRunFiles": {"runID": "", "uploadHeaders": [], "files": []}}}
        if "ServerFeaturesQuery" in query:
            return 200, {"data": {"serverInfo": {"features": []}}}
        if "viewer" in query:
            return 200, {"data": {"viewer": {"id": "user", "entity": "team", "username": "user"}}}
        return 200, {"data": {}}

    def store_history(self, run_id, files):
        """The client says at which row of the history its rows belong."""
        if history := files.get("wandb-history.jsonl"):
            self.histories.setdefault(run_id, [])[history["offset"] :] = map(json.loads, history["content"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests += 1
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        status, answer = 200, {}
        if self.path == "/graphql":
            status, answer = self.server.answer_query(request["query"], request.get("variables") or {})
        else:  # /files/TEAM/PROJECT/ID/file_stream
            self.server.store_history(self.path.split("/")[-2], request.get("files") or {})
        text = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *arguments):
        pass
