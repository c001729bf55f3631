"""Enough of W&B's server, on loopback, for the real client to write runs and read them back.

It keeps every history line that it is sent, so a step that is sent twice shows twice.
"""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ENTITY = "lab"


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        self.bodies = []
        self.rejects_uploads = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def named(self, name):
        return next((run for run in self.runs.values() if run["displayName"] == name), None)

    def steps(self, name):
        return [json.loads(line)["_step"] for line in (self.named(name) or {}).get("history", [])]

    def answer(self, operation, given):
        project = {"id": "1", "name": given.get("project"), "entity": {"id": "1", "name": ENTITY}}
        if operation == "UpsertBucket":
            run = self._upsert(given)
            return {"upsertBucket": {"bucket": _node(run) | {"project": project}, "inserted": True}}
        if operation == "RunResumeStatus":
            run = self.runs.get(given["name"])
            return {"model": project | {"bucket": run and _node(run)}}
        if operation == "Runs":
            return {"project": self._list(given)}
        if operation == "CreateRunFiles":
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        viewer = {"id": "1", "entity": ENTITY, "username": ENTITY, "teams": {"edges": []}}
        return {"viewer": viewer | {"flags": "{}"}, "serverInfo": {"features": []}}

    def _upsert(self, given):
        blank = {"history": [], "summaryMetrics": "{}", "config": "{}"}
        run = self.runs.setdefault(given.get("name") or given["id"], blank)
        run |= {key: value for key, value in given.items() if value} | {"state": "running"}
        return run

    def _list(self, given):
        runs = [run for run in self.runs.values() if run["project"] == given["project"]]
        ids = json.loads(given.get("filters") or "{}").get("name", {}).get("$in", self.runs)
        edges = [{"node": _node(run)} for run in runs if run["name"] in ids]
        page = {"edges": edges, "pageInfo": {"hasNextPage": False}}
        return {"runCount": len(edges), "runs": page} if runs else None

    def stream(self, run, message):
        files = message.get("files", {})
        run["history"] += files.get("wandb-history.jsonl", {}).get("content", [])
        if summary := files.get("wandb-summary.json"):
            run["summaryMetrics"] = summary["content"][-1]
        if message.get("preempting"):
            run["ending"] = "preempted"
        if message.get("complete"):
            run["state"] = run.pop("ending", "failed" if message["exitcode"] else "finished")


def _node(run):
    return {
        **{key: run[key] for key in ("name", "displayName", "state", "config", "summaryMetrics")},
        "id": run["name"],
        "projectId": "1",
        "group": run["groupName"],
        "historyLineCount": len(run["history"]),
        "historyTail": json.dumps(run["history"][-1:]),
        "historyKeys": {},
        "eventsTail": "[]",
        "eventsLineCount": 0,
        "logLineCount": 0,
        "wandbConfig": '{"t": {}}',
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self.server.bodies.append(body)
        message, status, reply = json.loads(body), 200, {}
        if self.path == "/graphql":
            operation = re.search(r"(?:query|mutation) (\w+)", message["query"])[1]
            reply = {"data": self.server.answer(operation, message.get("variables") or {})}
        elif self.server.rejects_uploads:
            status = 403
        else:
            self.server.stream(self.server.runs[self.path.split("/")[-2]], message)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass
