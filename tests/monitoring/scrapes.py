"""Reading /metrics."""

from prometheus_client.parser import text_string_to_metric_families


def families(server):
    status, text = server.get("/metrics")
    assert status == 200
    return list(text_string_to_metric_families(text))


def samples(server):
    return [sample for family in families(server) for sample in family.samples]


def total(servers, metric, /, **labels):
    return sum(server.metric(f"lockyard_{metric}", **labels) for server in servers)


def label_values(server, label):
    return {sample.labels[label] for sample in samples(server) if label in sample.labels}
