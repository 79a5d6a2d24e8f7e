"""Ways in which a text file is saved, and damaged."""

import json

from hypothesis import strategies as st

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-le"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "capital dtypes": lambda text: text.replace('"dtype": "float', '"dtype": "Float').encode(),
    "spaces": lambda text: text.replace('"operator": "', '"operator": " ').encode(),
}

_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["shape", "list", "dict", "int", "quant", "x"]), inner)
    ),
    max_leaves=3,
)


@st.composite
def spliced(draw, data):
    """The bytes, with a stretch of them replaced by others."""
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 9)) :]


@st.composite
def damaged_json(draw, text):
    """The JSON text, with one value at any depth replaced by any other."""
    root, places = [json.loads(text)], []
    waiting = [root]
    for node in waiting:
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            waiting += [node[key]] if isinstance(node[key], dict | list) else []
    node, key = places[draw(st.integers(0, len(places) - 1))]
    node[key] = draw(_JSON)
    return json.dumps(root[0])
