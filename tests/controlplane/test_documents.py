import json

import pytest

from controlplane.documents import MAX_BYTES, read_documents
from reconcilers.kube.errors import ConfigurationError

TEXT = "apiVersion: v1\nkind: Secret\nstringData:\n  since: 2024-01-01\n"
OBJECT = {"apiVersion": "v1", "kind": "Secret", "stringData": {"since": "2024-01-01"}}
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n# nothing\n---\n{TEXT}data:\n---\n".encode(),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [OBJECT]}, indent="\t").encode(),
    ],
    ids=["crlf and bom", "utf-16", "empty documents and nulls", "json list"],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert read_documents("f", content) == [OBJECT]


def test_json_escapes_and_whole_numbers_read_as_kubectl_reads_them():
    obj = OBJECT | {"text": "\U0001f600 \\ud83d\\ude00", "count": 4.0}
    (read,) = read_documents("f", json.dumps(obj).encode())
    assert read == obj and isinstance(read["count"], int)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a: b\npassword: hunter2: x\n", "f, line 2: not valid YAML"),
        (b"password: !hunter2\n", "quote it"),
        (b"password: *hunter2\n", "line 1"),
        (b"kind: A\nkind: B\n", "line 2: not valid YAML: the key 'kind' is repeated"),
        (b"a:\n\tb: c\n", "line 2.*indent with spaces"),
        (b"- a\n", "needs apiVersion and kind"),
        (b"a: caf\xe9\n", "UTF-8"),
        (b"[" * 100 + b"]" * 100, "levels"),
        (b"[" * 100_000, "line 1"),
        (b"a: &a [*a]", "values"),
        (ALIASES.encode(), "values"),
        (b" " * (MAX_BYTES + 1), "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause_and_without_its_password(content, cause):
    with pytest.raises(ConfigurationError, match=cause) as refusal:
        read_documents("f", content)
    assert "hunter2" not in str(refusal.value)
