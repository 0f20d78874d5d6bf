"""features.json and label files to a Schema and back.

Read as plain JSON: importing TFDS costs each process a second and 70 MB, and loading a Video or Audio
feature with it imports TensorFlow. A feature that no mod changes is written back as it was read.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rlds_dataset_mod.episodes.leaf import Json, Leaf, Level, Node, Path, Shape, dtype_name, to_dtype
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage import Location, locate
from rlds_dataset_mod.storage.json_files import dump_json, read_json

if TYPE_CHECKING:
    from tensorflow_datasets.features import FeatureConnector

FEATURES_FILE = "features.json"
LABELS_SUFFIX = ".labels.txt"
_CLASSES = "tensorflow_datasets.core.features."
_DOCS = ("description", "valueRange")


def read_schema(folder: Location) -> Schema:
    file = folder / FEATURES_FILE
    spec = read_json(file)
    try:
        if "type" in spec:  # The layout of TFDS before 4.5, which only TFDS knows how to read.
            import tensorflow_datasets as tfds

            spec = _spec_of(tfds.features.FeatureConnector.from_json(spec))
        nodes = list(_parse(spec, (), ()))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise RldsModError(f"{file} does not describe TFDS features ({error!r}).") from None
    for position, node in enumerate(nodes):
        if isinstance(node, Leaf) and "classLabel" in node.spec and (folder / _labels_file(node)).stat():
            nodes[position] = node.replace(labels=(folder / _labels_file(node)).read_bytes())
    return Schema(nodes)


def schema_files(schema: Schema) -> dict[str, bytes]:
    labels = {_labels_file(leaf): leaf.labels for leaf in schema.leaves.values() if leaf.labels is not None}
    return {FEATURES_FILE: dump_json(_unparse(schema, schema.nodes[()])), **labels}


def schema_from_features(features: FeatureConnector | dict[str, FeatureConnector]) -> Schema:
    import tensorflow_datasets as tfds

    with tempfile.TemporaryDirectory() as folder:
        (tfds.features.FeaturesDict(features) if isinstance(features, dict) else features).save_config(folder)
        return read_schema(locate(folder))


def features_from_schema(schema: Schema) -> FeatureConnector:
    import tensorflow_datasets as tfds

    with tempfile.TemporaryDirectory() as folder:
        for name, content in schema_files(schema).items():
            (locate(folder) / name).write_bytes(content)
        return tfds.features.FeatureConnector.from_config(folder)


def _spec_of(features: FeatureConnector) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        features.save_config(folder)
        return json.loads((locate(folder) / FEATURES_FILE).read_bytes())


def _labels_file(leaf: Leaf) -> str:
    return "-".join(name.replace("/", ".") for name in leaf.path) + LABELS_SUFFIX


def _parse(spec: Json, path: Path, levels: tuple[Level, ...]) -> Iterator[Node]:
    if "sequence" in spec:
        is_dataset = spec["pythonClassName"].endswith(".Dataset")
        level = Level(len(path), _size(spec["sequence"].get("length", 0)), is_dataset, spec)
        yield from _parse(spec["sequence"]["feature"], path, (*levels, level))
    elif "featuresDict" in spec:
        yield Node(path, levels, {name: value for name, value in spec.items() if name != "featuresDict"})
        for name, child in sorted(spec["featuresDict"].get("features", {}).items()):
            yield from _parse(child, (*path, name), levels)
    elif not path:
        raise ValueError("the top level is not a FeaturesDict")
    else:
        if "video" in spec:  # A Sequence of Images.
            levels = (*levels, Level(len(path), _shape(spec["video"])[0], spec=spec))
        yield _parse_leaf(spec, path, levels)


def _parse_leaf(spec: Json, path: Path, levels: tuple[Level, ...]) -> Leaf:
    if content := spec.get("image") or spec.get("video"):
        shape, dtype = _shape(content)[-3:], to_dtype(content.get("dtype") or "uint8")
        return Leaf(path, levels, spec, shape, dtype, "image", content.get("encodingFormat", ""))
    content = spec.get("tensor") or spec.get("boundingBox") or spec.get("audio")
    if content and not content.get("lazyDecode"):
        encoding = (content.get("encoding") or "none").lower()
        return Leaf(path, levels, spec, _shape(content), to_dtype(content["dtype"]), "tensor", encoding)
    if "classLabel" in spec:
        return Leaf(path, levels, spec, dtype=to_dtype("int64"))
    if "pythonClassName" not in spec:
        raise ValueError(f"{'/'.join(path)} has no class")
    return Leaf(path, levels, spec, kind="tensor" if "text" in spec else "opaque")


def _size(value: str | int) -> int | None:
    return None if int(value) < 0 else int(value)


def _shape(content: Json) -> Shape:
    return tuple(map(_size, content.get("shape", {}).get("dimensions", ())))


def _unparse(schema: Schema, node: Node) -> Json:
    if isinstance(node, Leaf):
        spec = _unparse_leaf(node)
    else:
        children = {child.path[-1]: _unparse(schema, child) for child in schema.children(node.path)}
        spec = {
            "pythonClassName": _CLASSES + "features_dict.FeaturesDict",
            **node.spec,
            "featuresDict": {"features": children} if children else {},
        }
    for level in reversed(node.levels):
        if level.depth == len(node.path) and not ("video" in level.spec and "video" in spec):
            class_name = "dataset_feature.Dataset" if level.is_dataset else "sequence_feature.Sequence"
            spec = {
                "pythonClassName": _CLASSES + class_name,
                **(level.spec if "sequence" in level.spec else {}),
                "sequence": {"feature": spec, "length": _dimension(level.length)},
            }
    return spec


def _unparse_leaf(leaf: Leaf) -> Json:
    if "pythonClassName" in leaf.spec and _parse_leaf(leaf.spec, leaf.path, ()).storage == leaf.storage:
        return leaf.spec
    docs = {name: leaf.spec[name] for name in _DOCS if name in leaf.spec}
    is_video = "video" in leaf.spec and leaf.kind == "image"
    shape = (leaf.levels[-1].length, *leaf.shape) if is_video else leaf.shape
    content: Json = {
        "shape": {"dimensions": list(map(_dimension, shape))} if shape else {},
        "dtype": dtype_name(leaf.dtype),
    }
    if leaf.kind == "tensor":
        content["encoding"] = leaf.encoding
        is_scalar = not shape and not leaf.is_blob
        class_name = "scalar.Scalar" if is_scalar else "tensor_feature.Tensor"
        return {"pythonClassName": _CLASSES + class_name, "tensor": content, **docs}
    if leaf.encoding:
        content["encodingFormat"] = leaf.encoding
    if is_video:
        return {**leaf.spec, "video": {**leaf.spec["video"], **content}}
    takes_colormap = leaf.encoding != "jpeg" and leaf.shape[2] == 1 and leaf.dtype.kind == "u"
    if takes_colormap and leaf.spec.get("image", {}).get("useColormap"):
        content["useColormap"] = True
    return {"pythonClassName": _CLASSES + "image_feature.Image", "image": content, **docs}


def _dimension(size: int | None) -> str:
    return "-1" if size is None else str(size)
