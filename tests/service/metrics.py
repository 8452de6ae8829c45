"""The scheduler's Prometheus page."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def metrics_of(processes):
    """Return each figure by its name and its state."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = direct.open(f"http://127.0.0.1:{processes.scheduler.http_server.port}/metrics").read()
    return {
        (sample.name, sample.labels.get("state")): sample.value
        for family in text_string_to_metric_families(page.decode())
        for sample in family.samples
    }
