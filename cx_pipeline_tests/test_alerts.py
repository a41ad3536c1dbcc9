import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dagster as dg
import pytest

from cx_pipeline.alerts.sending import send_alerts
from cx_pipeline.concurrency import together
from cx_pipeline.defs import build_definitions
from cx_pipeline.hours import Hour
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import event
from cx_pipeline_tests.support.runs import run_requested, tick

SECRET = "T0/B0/s3cr3t"


@pytest.fixture
def hook(monkeypatch):
    """`texts` are those that it has accepted. It first answers with each of `statuses`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.statuses.pop(0) if server.statuses else 200
            server.texts += [message["text"]] * (status == 200)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.statuses = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/{SECRET}")
        yield server
        server.shutdown()


def alerts(**kinds):
    return "".join(f"[[alerts]]\nname = '{name}'\n{what}\nwebhook_env = 'HOOK'\n" for name, what in kinds.items())


def put_incident(site, hours_ago=1, name="a"):
    before, hour = (str(Hour.running() + -back) for back in (hours_ago + 1, hours_ago))
    site.put("a", [event({"msg": "usual"}, severity="Error")], hour=before, age=600)
    text = "<!channel> <http://x|y> &\npassword: hunter"
    site.put(name, [event({"msg": text}, severity="Error", logid=f"{name}{n}") for n in range(30)], hour=hour, age=600)
    return before, hour


def test_each_finding_is_sent_once_as_text(site, cli, hook):
    query = """sql = "SELECT count(*) AS n FROM events HAVING n > 20\""""
    site.configure(alerts(spikes="on = 'spike'", new="on = 'new_pattern'", many=query, failed="on = 'failure'"))
    put_incident(site, hours_ago=40)
    _, hour = put_incident(site)
    site.put("bad", b"no parquet", hour=str(Hour.running() + -3))
    hook.statuses = [503, 200, 302]
    first = cli("run", "--jobs", 1)
    assert "The alert many was not sent" in first.err
    assert SECRET not in first.out + first.err
    spike, failed = hook.texts
    assert f"Spike in shop, team 1, at {hour}: 30 errors, where 1 are usual." in spike
    assert "&lt;!channel&gt; &lt;http://x|y&gt; &amp;\\npassword: [secret]" in spike
    assert "bad.parquet" in failed

    site.put("late", [event({"msg": "never seen"}, severity="Critical", logid="x")] * 9, hour=hour)
    cli("run", "--last", "4h", "--force", "--jobs", 1)
    new, many = hook.texts[2:]
    assert many.endswith(f"In {hour}:\nn = 39")
    assert new.endswith("in 9 events:\nnever seen")


def test_processes_side_by_side_send_one_post(any_site, hook):
    any_site.configure(alerts(failed="on = 'failure'"))
    failures = {Hour.running(): ["Broken."], Hour.running() + -40: ["Old."]}
    assert sum(together(*[lambda: send_alerts(RunContext(any_site.settings), failures)] * 3)) == len(hook.texts) == 1


def test_sensor_runs_send_and_the_sensor_tells_of_silence(site, hook):
    site.configure("max_silence = '5m'\n" + alerts(spikes="on = 'spike'", quiet="on = 'silence'"))
    put_incident(site)
    definitions = build_definitions(site.settings)
    with dg.instance_for_test() as instance:
        hook.statuses = [404, 404]
        results = run_requested(definitions, "new_partitions", instance)
        assert [result.dagster_run.tags["cx_pipeline/reason"] for result in results] == ["never built"] * 2
        assert len(instance.get_materialized_partitions(dg.AssetKey("raw"))) == 2
        assert not hook.texts
        assert "Findings sent: 1." in tick(definitions, "alerts", instance).skip_message
        for request in tick(definitions, "changed_days", instance).run_requests:
            definitions.resolve_job_def("build_day").execute_in_process(
                partition_key=request.partition_key, instance=instance
            )
        assert ["fallen silent" in hook.texts[0], "Spike" in hook.texts[1], len(hook.texts)] == [True, True, 2]
        assert not any(SECRET in str(entry) for run in instance.get_runs() for entry in instance.all_logs(run.run_id))
