"""Weights from the hub, against a stand-in for it on this machine's loopback."""

import hashlib
import http.server
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, file_download

from frcnn.errors import InputError
from frcnn.model.pretrained import pretrained_weights
from frcnn.runs.initial_weights import identity_at_hand, initial_weights
from frcnn.settings.config import load_config
from frcnn.settings.model import ModelSettings
from small_runs import frcnn, train_arguments

OLD, NEW = "a" * 40, "b" * 40
FILES = {commit: safetensors.numpy.save({"w": np.full(2, ord(commit[0]), "f")}) for commit in (OLD, NEW)}


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """The user agent of each."""
    agents = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            agents.append(self.headers["User-Agent"])
            commit = OLD if OLD in self.path else NEW
            gated = "/gated/" in self.path
            self.send_response(403 if gated else 200)
            self.send_header(*(("X-Error-Code", "GatedRepo") if gated else ("X-Repo-Commit", commit)))
            self.send_header("ETag", commit)
            self.send_header("Content-Length", 0 if gated else len(FILES[commit]))
            self.end_headers()
            if self.command == "GET" and not gated:
                self.wfile.write(FILES[commit])

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        for module in (constants, file_download):  # older versions keep a copy in the second
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield agents
        server.shutdown()


def named(weights):
    return load_config("r18_fpn_cpu", {"model.weights": weights})


@pytest.mark.parametrize(("name", "commit"), [("lab/model", NEW), (f"lab/model@{OLD}", OLD)])
def test_the_revision_is_recorded_and_can_be_pinned(requests, name, commit):
    assert identity_at_hand(named(name)) == {} and not requests
    expected = {"digest": hashlib.sha256(FILES[commit]).hexdigest(), "revision": commit}
    assert initial_weights(named(name)).identity == expected
    asked = len(requests)
    assert identity_at_hand(named(name)) == expected and len(requests) == asked


def test_telemetry_is_off_for_our_download_alone(monkeypatch):
    def download(*_, **__):
        raise OSError(f"telemetry off: {constants.HF_HUB_DISABLE_TELEMETRY}")

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InputError, match="telemetry off: True"):
        initial_weights(named("lab/model"))
    assert not constants.HF_HUB_DISABLE_TELEMETRY


def test_a_gated_model_is_called_that(requests):
    with pytest.raises(InputError, match="is gated"):
        initial_weights(named("lab/gated"))


@pytest.mark.parametrize(
    ("extra", "dropped"),
    [
        ("fc.weight", False),
        ("bn1.num_batches_tracked", False),
        ("layer4.0.conv1.weight", False),
        ("conv1.bias", True),
        ("layer1.0.se.fc1.weight", True),
    ],
)
def test_weights_with_layers_that_would_be_dropped_are_refused(extra, dropped):
    state = {f"bn1.{key}": np.ones(1, "f") for key in ("weight", "bias", "running_mean", "running_var")}
    state |= {"conv1.weight": np.ones((1, 1, 1, 1), "f"), extra: np.ones(1, "f")}
    shapes = {
        "backbone.conv1.kernel": (1, 1, 1, 1),
        "backbone.conv1.scale": (1,),
        "backbone.conv1.bias": (1,),
    }
    if dropped:
        with pytest.raises(InputError, match=f"would be dropped, such as {extra}"):
            pretrained_weights(state, ModelSettings("resnet18"), shapes)
    else:
        assert pretrained_weights(state, ModelSettings("resnet18"), shapes).keys() == shapes.keys()


def test_random_weights_are_not_frozen(scenes, tmp_path):
    ended = frcnn(*train_arguments(scenes, tmp_path, {"model.frozen_stages": 2}))
    assert ended.status == 2 and "would keep random weights frozen" in ended.err
