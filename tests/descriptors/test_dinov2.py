import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from skimage import data as photographs

from cbir_dist.descriptors.base import Corpus
from cbir_dist.descriptors.dinov2 import Dinov2
from cbir_dist.descriptors.registry import descriptor_from_spec, get_descriptor
from cbir_dist.errors import CbirError, UsageError
from cbir_dist.images.resize import resize

TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
PATCHES = {**TINY, "image_size": 56, "patch_size": 14}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
SHAPES = [(56, 56), (60, 90), (90, 60), (1, 1), (2, 500), (56, 56), (61, 90)]
IMAGES = [
    np.random.default_rng(n).integers(0, 256, (*s, 3), np.uint8) for n, s in enumerate(SHAPES)
]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs the deep extra")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers", reason="needs the deep extra")


@pytest.fixture(scope="module")
def save(torch, tmp_path_factory):
    def save(kind, config, seed=0):
        torch.manual_seed(seed)
        model, folder = kind(config).eval(), tmp_path_factory.mktemp("model")
        model.save_pretrained(folder)
        settings = {"image_mean": MEAN, "image_std": STD, "size": 56}
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
        return model, folder

    return save


@pytest.fixture(scope="module")
def folder(save, transformers):
    return save(transformers.Dinov2Model, transformers.Dinov2Config(**PATCHES))[1]


def extractor(folder, **parameters):
    descriptor = Dinov2(str(folder), **{"device": "cpu", **parameters})
    return descriptor.extractor(descriptor.create_assets())


def tensor(torch, pixels):
    return torch.tensor((pixels / 255 - MEAN) / STD, dtype=torch.float32).permute(2, 0, 1)[None]


def cosines(left, right):
    return (left * right).sum(-1) / np.linalg.norm(left, axis=-1) / np.linalg.norm(right, axis=-1)


@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters"])
@pytest.mark.parametrize(
    ("shape", "seen"),
    [((50, 50), (112, 112)), ((300, 400), (98, 126)), ((160, 90), (140, 84)), ((1, 99), (56, 224))],
)
def test_features_are_the_models_own(save, torch, transformers, kind, shape, seen):
    config = getattr(transformers, f"{kind}Config")(**PATCHES)
    model, folder = save(getattr(transformers, f"{kind}Model"), config)
    image = resize(IMAGES[0], *shape)
    expected = model(tensor(torch, resize(image, *seen))).pooler_output.detach()
    np.testing.assert_allclose(extractor(folder)([image]), expected, atol=1e-4)


def test_other_architectures(save, torch, transformers):
    t, values = transformers, tensor(torch, IMAGES[0])
    resnet = t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    text = {**TINY, "vocab_size": 9, "bos_token_id": 0, "eos_token_id": 1}
    clip = t.CLIPConfig(text_config=text, vision_config=PATCHES, projection_dim=12)
    for kind, config, embed in [
        (t.ResNetForImageClassification, resnet, lambda m: m.resnet(values).pooler_output),
        # This checkpoint has no pooler, and a random one would differ from worker to worker.
        (t.ViTForImageClassification, t.ViTConfig(**PATCHES), lambda m: m.vit(values)[0][:, 0]),
        (t.CLIPModel, clip, lambda m: m.visual_projection(m.vision_model(values).pooler_output)),
    ]:
        model, folder = save(kind, config)
        expected = embed(model).detach().flatten(1)
        np.testing.assert_allclose(extractor(folder)(IMAGES[:1]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("precision", "batch_size"), [("float32", 1), ("bfloat16", 1), ("int8", 1), ("float32", 4)]
)
def test_features_depend_on_neither_batch_nor_thread(folder, precision, batch_size, monkeypatch):
    extract = extractor(folder, precision=precision)
    monkeypatch.setattr(extract, "batch_size", batch_size)  # as on a GPU
    together = extract(IMAGES)
    with ThreadPoolExecutor(3) as pool:
        alone = np.concatenate(list(pool.map(extract, ([image] for image in IMAGES))))
    assert together.dtype == np.float32 and np.isfinite(together).all()
    assert np.array_equal(together, alone)
    assert np.array_equal(together, extract(IMAGES[::-1])[::-1])
    assert extract([]).shape == (0, 32)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_reduced_precision_is_close(folder, precision):
    exact, reduced = extractor(folder)(IMAGES), extractor(folder, precision=precision)(IMAGES)
    assert cosines(exact, reduced).min() > 0.999
    assert not np.array_equal(exact, reduced)


def test_assets_spec_and_model(folder, monkeypatch, capfd):
    monkeypatch.chdir(folder.parent)
    descriptor = get_descriptor("dinov2", model=folder.name, size="70")
    assets = descriptor.create_assets()
    monkeypatch.chdir(folder)
    again = descriptor_from_spec(json.loads(json.dumps(descriptor.spec())))
    assert again.parts(assets) == {"embedding": 32}
    assert again.extractor(assets) is descriptor.extractor(assets)
    features = again.extractor(assets)(IMAGES)
    model = again.fit(Corpus(len(IMAGES), np.ones(32), features[:0]), assets)
    np.testing.assert_allclose(np.linalg.norm(model.transform(features), axis=1), 1, atol=1e-6)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("file", ["model.safetensors", "preprocessor_config.json"])
def test_other_weights_are_refused(save, transformers, file):
    kind, config = transformers.Dinov2Model, transformers.Dinov2Config(**PATCHES)
    folder, other = save(kind, config)[1], save(kind, config, seed=1)[1]
    (other / "preprocessor_config.json").write_text("{}")
    descriptor = Dinov2(str(folder))
    assets = descriptor.create_assets()
    (other / file).replace(folder / file)
    with pytest.raises(UsageError, match="other weights"):
        descriptor.extractor(assets)


def test_unsafe_and_unsuitable_models_are_refused(folder, save, transformers, tmp_path):
    def changed(name, **settings):
        copy = shutil.copytree(folder, tmp_path / name)
        config = json.loads((copy / "config.json").read_text())
        (copy / "config.json").write_text(json.dumps(config | settings))
        return copy

    pickled, cut = changed("pickled"), changed("cut")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (cut / "model.safetensors").write_bytes(b"short")
    custom = changed("custom", model_type="own", auto_map={"AutoConfig": "own.Config"})
    (custom / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    text = save(transformers.BertModel, transformers.BertConfig(**TINY, vocab_size=9))[1]
    for model, message in [
        (pickled, "safetensors"),
        (cut, "Cannot describe"),
        (custom, "custom code"),
        (changed("deeper", num_hidden_layers=3, out_features=None, out_indices=None), "lacks"),
        (text, "vision model"),
        (tmp_path / "absent", "no model folder"),
        ("not a/hub/name", "Cannot get"),
    ]:
        with pytest.raises(UsageError, match=message) as caught:
            Dinov2(str(model)).create_assets()
        assert "\n" not in str(caught.value)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, ["cuda:0", "cuda:1"]),
        ({"device": "cuda"}, ["cuda:0", "cuda:1"]),
        ({"device": "cuda:1"}, ["cuda:1"]),
        ({"device": "mps"}, []),
        ({"device": "cpu"}, []),
        ({"precision": "int8"}, []),
    ],
)
def test_which_of_two_gpus_are_used(torch, monkeypatch, parameters, expected):
    from cbir_dist.descriptors.huggingface import devices

    monkeypatch.setattr(devices, "matching_gpus", devices.matching_gpus.__wrapped__)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    assert Dinov2(**parameters).gpus() == expected


def test_an_absent_gpu_gives_way_to_the_cpu(folder, caplog):
    assert np.array_equal(extractor(folder, device="cuda:99")(IMAGES), extractor(folder)(IMAGES))
    assert "cuda:99" in caplog.text


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_published_model_sees_the_same_thing_in_a_crop(transformers, precision):
    images = [photographs.chelsea(), photographs.coffee(), photographs.astronaut()]
    extract = extractor(Dinov2.model, precision=precision)
    similar = cosines(extract(images)[:, None], extract([i[30:-30, :60:-1] for i in images]))
    assert similar.diagonal().min() > 0.7 > 0.3 > similar[~np.eye(3, dtype=bool)].max()


@pytest.mark.parametrize("wrong", [{"size": 5}, {"precision": "int4"}, {"device": "gpu"}])
def test_wrong_parameters(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        get_descriptor("dinov2", **wrong)


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for step in (Dinov2().create_assets, lambda: Dinov2().extractor({})):
        with pytest.raises(CbirError, match=r'pip install "\.\[deep\]"'):
            step()


def test_naming_descriptors_imports_no_torch():
    script = """if True:
        import sys
        from cbir_dist.descriptors.registry import descriptor_names, get_descriptor
        for name in descriptor_names():
            get_descriptor(name).spec()
        sys.exit(bool({"torch", "transformers"} & set(sys.modules)))
    """
    subprocess.run([sys.executable, "-c", script], check=True)
