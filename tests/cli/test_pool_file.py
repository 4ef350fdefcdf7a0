import io

import pytest

from lockyard.cli.pool_file import MAX_FILE_BYTES, read_pools
from lockyard.cli.yaml_text import Fault

CLEAN = """\
pools:
  Orders:
    max_size: 100
  phones:
    cleaning: yes
    retry_delay: 1m30s
    makes:
      - {os: android}
    resources:
      Pixel 3:
        labels: {OS: 14.10, rooted: no, pin: 0123, note: ~, café: ""}
        payload: |
          line one
          #two
      007:
        payload: 1e3
      bare:
"""
RESOURCE = "pools:\n  p:\n    resources:\n      r:\n        "


def read(text):
    data = text if isinstance(text, bytes) else text.encode()
    return [spec for _, spec in read_pools(io.BytesIO(data))]


def fault(text):
    with pytest.raises(Fault) as caught:
        read(text)
    return caught.value.line, str(caught.value)


def test_names_labels_and_payloads_arrive_as_typed():
    orders, phones = read(CLEAN)
    assert (orders.name, orders.settings) == ("Orders", {"max_size": 100})
    assert phones.settings == {
        "kind": "resources",
        "cleaning": True,
        "retry_delay": 90,
        "makes": [{"os": "android"}],
    }
    labels = {"OS": "14.10", "rooted": "no", "pin": "0123", "note": "~", "café": ""}
    assert [(r.name, r.labels, r.payload) for r in phones.resources] == [
        ("Pixel 3", labels, "line one\n#two\n"),
        ("007", None, "1e3"),
        ("bare", None, None),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param("\ufeff" + CLEAN, id="bom"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param("\n\n" + CLEAN.replace(":\n", ":  \n\n") + "\n\n", id="blank lines"),
        pytest.param("---\n# Ours.\n" + CLEAN.replace("100", "100  # most"), id="comments"),
        pytest.param(
            CLEAN.replace("pools", "POOLS").replace("max_size", "Max-Size").replace("payl", "Payl"),
            id="letter case",
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved) == read(CLEAN)


def test_labels_can_be_shared_through_an_anchor():
    [pool] = read(RESOURCE + "labels: &usual {os: linux}\n      s:\n        labels: *usual\n")
    assert [resource.labels for resource in pool.resources] == [{"os": "linux"}] * 2


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "no pools"),
        ("pools:\n  - a\n", 2, "must be a mapping"),
        ("pools:\n  p:\n    max_sise: 3\n", 3, "did you mean max_size"),
        ("pools:\n  p:\n    max_size: 3\n    MAX_SIZE: 4\n", 4, "twice"),
        ("pools:\n  p:\n  q:\n  p:\n", 4, "first on line 2"),
        ("pools:\n  p:\n    max_size: 3.5\n", 3, "whole number"),
        ("pools:\n  p:\n    max_size: 4294967296\n", 3, "whole number"),
        ("pools:\n  p:\n    max_size:\n", 3, "no value"),
        ("pools:\n  p:\n    cleaning: maybe\n", 3, "true or false"),
        ("pools:\n  p:\n    retry_delay: -1s\n", 3, "duration"),
        ("pools:\n  p:\n    makes: {os: linux}\n", 3, "list"),
        ("pools:\n  p:\n    kind: slots\n    min_idle: 1\n", 4, "cannot have min_idle"),
        ("pools:\n  p:\n\tmax_size: 3\n", 3, "tab"),
        ("pools:\n  p:\n---\npools:\n  q:\n", 3, "second document"),
        ("pools:\n  p: &a {}\n  q:\n    <<: *a\n", 4, "merge keys"),
        (f"pools:\n  {'n' * 256}:\n", 2, "255"),
        (b"pools:\n  caf\xe9:\n", 2, "UTF-8"),
        ("pools:\n  é\x1b:\n", 2, "control character"),
        (RESOURCE + "labels: {a: 1, a: 2}\n", 5, "twice"),
        (RESOURCE + "labels: {sizes: 1,2}\n", 5, "no value"),
        (RESOURCE + "labels:\n          place: room #4\n", 6, "cut at #"),
        (RESOURCE + f"payload: {'x' * 65_537}\n", 5, "larger"),
        (RESOURCE + 'payload: "\\ud800"\n', 5, "half a character"),
        (RESOURCE + 'payload: "\\UFFFFFFFF"\n', 5, "no character"),
        pytest.param("pools: " + "[" * 100_000, 1, "nested", id="deep"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), 1, "larger", id="huge"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_has_its_line_and_cause(text, line, cause):
    found_line, message = fault(text)
    assert found_line == line
    assert cause in message


@pytest.mark.parametrize(
    "payload",
    [
        "!hunter2",
        "!!str hunter2",
        "&hunter2",
        "&x hunter2",
        "*hunter2",
        "#hunter2",
        "pw #hunter2",
        "pw # hunter2",
        "pw: hunter2",
        "{pw: hunter2}",
        "[hunter2]",
        "@hunter2",
        "%hunter2",
        "|hunter2",
        "'hunter2",
        "'pw'hunter2",
        '"\\hunter2"',
        "!hunter2!x y",
        "pw\n          hunter2",
        "pw\n        hunter2: x",
    ],
)
def test_a_payload_that_yaml_would_alter_is_refused_and_not_shown(payload):
    line, message = fault(f"{RESOURCE}payload: {payload}\n")
    assert line in (5, 6)
    assert "hunter" not in message
    assert "'h'" not in message


def test_an_alias_bomb_is_refused():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    assert "aliases" in fault("\n".join(["l0: &l0 [x]", *levels]))[1]
