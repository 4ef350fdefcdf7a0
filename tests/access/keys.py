"""Files of API keys for tests, in which a key's secret follows from its name."""

import yaml


def secret(name):
    return f"s3cret-of-{name}"


def entry(name, role, *prefixes, key=None):
    fields = {"name": name, "key": key or secret(name), "role": role}
    return fields | ({"prefixes": list(prefixes)} if prefixes else {})


def write_keys(path, *entries):
    path.write_text(yaml.safe_dump({"keys": list(entries)}))
    return str(path)
