import subprocess
import sys

import cv2
import numpy as np
import pytest

import frcnn as package
from frcnn.errors import InputError
from frcnn.inference.portable import write_saved_model
from frcnn.method.create import create_method
from overrides import configured
from small_runs import frcnn

LOADERS = {
    "saved_model": """
import tensorflow as tf
model = tf.saved_model.load(path)
serve = model.signatures["serving_default"]
detect = lambda image: {key: value.numpy() for key, value in serve(image=image).items()}
class_names = model.class_names.numpy()
""",
    "onnx": """
import json, onnxruntime
session = onnxruntime.InferenceSession(path)
keys = ["boxes", "scores", "labels", "names"]
detect = lambda image: dict(zip(keys, session.run(keys, {"image": image})))
class_names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
""",
}
SCRIPT = """
import sys
sys.modules["frcnn"] = sys.modules["proposal"] = None  # importing either now fails
import numpy as np
path = "exported"
{loader}
for name, image in np.load("images.npz").items():
    found = detect(image)
    np.savez(name, names=found.pop("names").astype(str), **found, class_names=np.array(class_names, str))
"""


@pytest.mark.parametrize("kind", ["saved_model", pytest.param("onnx", marks=pytest.mark.slow)])
def test_an_export_detects_the_same_in_a_fresh_process(kind, trained_run, scenes, tmp_path):
    ended = frcnn("export", trained_run, "--format", kind, "--out", tmp_path / "exported")
    assert ended.status == 0, ended.err
    images = {f"scene{i}": cv2.imread(str(scenes / f"val/{i}.png"))[..., ::-1] for i in (1, 2, 9)}
    images |= {"large": cv2.resize(images["scene2"], (701, 523)), "speck": images["scene1"][:1, :1]}
    np.savez(tmp_path / "images.npz", **images)
    subprocess.run([sys.executable, "-c", SCRIPT.format(loader=LOADERS[kind])], cwd=tmp_path, check=True)

    predictor, counts = package.load(trained_run), []
    for name, image in images.items():
        expected, found = predictor.detect(image), np.load(tmp_path / f"{name}.npz")
        assert (found["names"].tolist(), found["labels"].tolist()) == (
            expected.names,
            expected.labels.tolist(),
        )
        assert found["class_names"].tolist() == predictor.class_names
        np.testing.assert_allclose(found["boxes"], expected.boxes, atol=0.02)
        np.testing.assert_allclose(found["scores"], expected.scores, atol=1e-4)
        counts.append(len(expected.names))
    assert min(counts) == 0 and max(counts) > 3


def test_a_graph_that_holds_a_py_func_is_refused(tmp_path):
    config = configured("demo", ["model.backbone=own_code:backbone_that_calls_python"])
    with pytest.raises(InputError, match="calls Python, at the PyFunc op"):
        write_saved_model(create_method(config, 1, portable=True), ["thing"], tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_an_export_replaces_nothing(trained_run):
    ended = frcnn("export", trained_run, "--format", "saved_model", "--out", trained_run)
    assert ended.status == 2 and "already exists" in ended.err
