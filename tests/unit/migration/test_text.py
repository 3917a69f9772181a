"""A rewritten file is the one that its author wrote, but for the limits and the claims."""

import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.tools.migration.manifests import parse_file
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.workloads import as_one_stream, rewrite_files
from dra_driver.tools.migration.yaml_text import apply_edits, compute_edits, parse_documents

HEAD = "apiVersion: v1\nkind: Pod\nmetadata: {name: app}\n"

# "-" marks a line of the input alone, and "+" one of the output.
CHANGES = {
    "comments and quoting": """
 # The team's app: zürich 😀
 spec:
   containers:
   - resources:
       limits:
-        'nvidia.com/gpu':   "1"   # one is enough
+        # one is enough
         cpu: 0500m   # as typed
-      requests:  # the same
+      # the same
         # as above
-        nvidia.com/gpu: 1
+      claims:
+        - name: gpu

     name: 'a#b'
     args:
     - |+
       # no comment

+  resourceClaims:
+    - name: gpu
+      resourceClaimTemplateName: app-gpu
 # the end
""",
    "flow style": """
 spec:
   containers:
-    - {name: a, resources: {limits: {nvidia.com/gpu: 1, cpu: 1}}}   # first
+    - {name: a, resources: {limits: {cpu: 1}, claims: [{name: gpu}]}}   # first
-    - {name: b, resources: { limits: { cpu: 1, nvidia.com/gpu: 1 }, claims: [] }}
+    - {name: b, resources: { limits: { cpu: 1 }, claims: [{name: gpu-2}] }}
-    - {name: c, resources: {limits: {nvidia.com/gpu: 1},}}
+    - {name: c, resources: {claims: [{name: gpu-3}]}}
   resourceClaims:
   - {name: own, resourceClaimName: own}
+  - name: gpu
+    resourceClaimTemplateName: app-gpu
+  - name: gpu-2
+    resourceClaimTemplateName: app-gpu
+  - name: gpu-3
+    resourceClaimTemplateName: app-gpu
""",
    "an alias stays while it means the same": """
 spec:
   initContainers:
     - name: first
       env: &env [{name: A, value: no}]
       resources: &all
         limits: &limits
           cpu: 1
-          nvidia.com/gpu: 1
         requests: *limits
+        claims:
+          - name: gpu
   containers:
     - name: main
       env: *env
       resources: *all
+  resourceClaims:
+    - name: gpu
+      resourceClaimTemplateName: app-gpu
""",
    "an alias is written out where it can't": """
 spec:
-  resourceClaims:
+  resourceClaims: [{name: gpu, resourceClaimTemplateName: app-gpu}, {name: gpu-2, resourceClaimTemplateName: app-gpu}]
   containers:
     - &base
       name: a
       resources:
         limits:
-          nvidia.com/gpu: &one 1
           cpu: "2"
+        claims:
+          - name: gpu
     - <<: *base
       name: b
+      resources:
+        limits:
+          cpu: "2"
+        claims:
+          - name: gpu-2
-  priority: *one
+  priority: 1
""",  # noqa: E501
    "a limit that is merged in": """
 x-sizes: &large {cpu: 8, nvidia.com/gpu: 1}
 spec:
   containers:
     - resources:
         limits:
-          <<: *large
+          <<: {cpu: 8}
           memory: 1Gi
+        claims:
+          - name: gpu
+  resourceClaims:
+    - name: gpu
+      resourceClaimTemplateName: app-gpu
""",
}


def side(change, marks):
    return HEAD + "".join(f"{line[1:]}\n" for line in change.splitlines()[1:] if line[:1] in marks)


def rewritten(*files):
    notes = Notes()
    results = rewrite_files([parse_file("test", data, notes) for data in files], notes)
    assert [note for note in notes.log if note.level == "error"] == []
    return as_one_stream(results)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", CHANGES)
def test_only_the_limits_and_the_claims_change(name, newline):
    before, after = (side(CHANGES[name], marks).replace("\n", newline) for marks in (" -", " +"))

    output = rewritten(before.encode())

    workload, _, template = output.decode().partition(f"---{newline}")
    assert workload == after
    assert yaml.safe_load(template)["metadata"] == {"name": "app-gpu"}
    assert not {"\r", "\n"} & set(template.replace(newline, ""))
    assert rewritten(output) == output


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_a_file_keeps_its_encoding(mark, encoding):
    text = side(CHANGES["comments and quoting"], " -")

    expected = rewritten(text.encode()).decode()
    assert rewritten(mark + text.encode(encoding)) == mark + expected.encode(encoding)


def test_other_documents_stay_even_without_a_last_line_break():
    other = "%YAML 1.1\n--- # first\napiVersion: v1\nkind:   Service\n...\n---\n---\n"
    workload = side(CHANGES["flow style"], " -")

    assert rewritten(other.rstrip().encode()) == other.rstrip().encode()
    output = rewritten((other + workload.rstrip()).encode())
    assert output == other.encode() + rewritten(workload.encode())


@pytest.mark.parametrize("indent", [None, 4, "\t"])
@pytest.mark.parametrize("listed", [False, True])
def test_json_stays_one_json_value(indent, listed):
    text = side(CHANGES["comments and quoting"], " -") + "status: {message: 😀}\n"
    pod, expected = yaml.safe_load(text), list(yaml.safe_load_all(rewritten(text.encode())))
    as_list = {"apiVersion": "v1", "kind": "List"}

    before = json.dumps(as_list | {"items": [pod]} if listed else pod, indent=indent)
    output = rewritten(before.encode()).decode()

    assert json.loads(output) == as_list | {"items": expected}
    if listed and indent:
        assert output == json.dumps(json.loads(output), indent=indent) + "\n"


def test_several_files_become_one_stream_and_each_copy_of_a_workload_has_its_template():
    text = side(CHANGES["flow style"], " -")

    output = rewritten(json.dumps(yaml.safe_load(text)).encode(), text.encode())

    first, *rest = yaml.safe_load_all(output)
    assert [one["kind"] for one in (*first["items"], *rest)] == ["Pod", "ResourceClaimTemplate"] * 2


@pytest.mark.parametrize("text", ["a:\n- - x\n", "a:\n  - &inner\n    - x\n"])
def test_an_item_is_added_to_a_list_that_starts_on_an_outer_lists_line(text):
    (root,) = parse_documents(text)
    wanted = {"a": [["x", "z"]]}

    assert yaml.safe_load(apply_edits(text, compute_edits(text, root, wanted))) == wanted


KEYS = st.sampled_from("abcd")
DATA = st.recursive(
    st.sampled_from(["x", "", "a: b", "# no", "two\nlines", None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def changed(data, draw):
    """With keys taken from its inner mappings, and keys and items added."""
    if isinstance(data, list):
        return [changed(item, draw) for item in data] + draw(st.lists(DATA, max_size=1))
    if not isinstance(data, dict):
        return data
    first, *others = data.items() or [("a", "x")]
    kept = [first, *(one for one in others if draw(st.booleans()))]
    added = draw(st.dictionaries(st.just("e"), DATA))
    return {key: changed(value, draw) for key, value in kept} | added


@given(DATA, st.sampled_from([True, False, None]), st.sampled_from([None, "|"]), st.data())
def test_any_edit_reads_back_as_what_was_wanted(part, flow, style, source):
    data = {"a": part, "b": [part], "c": {"a": "x", "d": part}}  # a collection gets an anchor
    text = yaml.safe_dump(data, default_flow_style=flow, default_style=style, width=30)
    (root,) = parse_documents(text)
    wanted = changed(root.value, source.draw)

    assert parse_documents(apply_edits(text, compute_edits(text, root, wanted)))[0].value == wanted
