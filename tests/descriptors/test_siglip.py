import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from skimage import data as photographs

from cbir_dist.descriptors.siglip import Siglip
from cbir_dist.errors import UsageError
from cbir_dist.images.resize import resize

torch = pytest.importorskip("torch", reason="needs the deep extra")
transformers = pytest.importorskip("transformers", reason="needs the deep extra")
tokenizers = pytest.importorskip("tokenizers", reason="needs the deep extra")

TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
WORDS = ["<pad>", "<unk>", "<eos>", "a", "red", "bus"]
IMAGES = [photographs.chelsea(), photographs.coffee(), photographs.astronaut()]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def save_tiny(folder, kind="Siglip"):
    text = TINY | {"vocab_size": len(WORDS), "max_position_embeddings": 8, "eos_token_id": 2}
    vision = TINY | {"image_size": 56, "patch_size": 14}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=vision)
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start as zeros, which would hide one that is dropped
            torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <eos>", special_tokens=[("<eos>", 2)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>", eos_token="<eos>"
    ).save_pretrained(folder)
    settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def published():
    descriptor = Siglip(device="cpu")
    return descriptor, descriptor.create_assets()


@pytest.mark.parametrize(("kind", "padding"), [("Siglip", 4), ("CLIP", 0)])
def test_both_halves_give_the_models_own_features(tmp_path, kind, padding):
    model, image = save_tiny(tmp_path, kind), resize(IMAGES[0], 56, 56)
    exact, quick = (Siglip(str(tmp_path), None, "cpu", name) for name in ("float32", "int8"))
    assets = exact.create_assets()
    values = torch.tensor(image / 127.5 - 1, dtype=torch.float32).permute(2, 0, 1)[None]
    expected = model.get_image_features(values).pooler_output.numpy()
    np.testing.assert_allclose(exact.extractor(assets)([image]), expected, atol=1e-4)
    np.testing.assert_allclose(unit(quick.extractor(assets)([image])), unit(expected), atol=0.02)
    expected = model.get_text_features(torch.tensor([[3, 4, 5, 2] + [0] * padding])).pooler_output
    np.testing.assert_allclose(exact.embed_text(["a red bus"], assets), expected, atol=1e-5)


def test_text_needs_no_torch_unless_the_checkpoint_is_unusual(tmp_path):
    model = save_tiny(tmp_path)
    descriptor = Siglip(str(tmp_path), device="cpu")
    script = f"""if True:
        import sys
        from cbir_dist.descriptors.huggingface import text_encoder, weights
        text_encoder.TextEncoder(weights.latest_weights({str(tmp_path)!r}, True))(["a bus"])
        sys.exit("torch" in sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    usual = descriptor.embed_text(["a bus"], descriptor.create_assets())
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    unusual = descriptor.embed_text(["a bus"], descriptor.create_assets())
    np.testing.assert_allclose(unit(unusual), unit(usual), atol=0.02)


def test_the_quick_gelu_is_torchs():
    from cbir_dist.descriptors.huggingface.internals import _apply_gelu

    values = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-3e3, 3e3])])
    expected = torch.nn.functional.gelu(values, approximate="tanh")
    _apply_gelu(values.numpy())
    np.testing.assert_allclose(values, expected, atol=1e-3)


def test_each_half_works_without_the_other_halfs_weights(tmp_path):
    model = save_tiny(tmp_path)
    weights, descriptor = model.state_dict(), Siglip(str(tmp_path), device="cpu")

    def keep_only(half):
        kept = {name: value for name, value in weights.items() if not name.startswith(half)}
        model.save_pretrained(tmp_path, state_dict=kept)

    keep_only("text_model")
    assets = descriptor.create_assets()
    assert descriptor.extractor(assets)(IMAGES).shape == (3, 32)
    with pytest.raises(UsageError, match="lacks text_model"):
        descriptor.embed_text(["bus"], assets)

    from cbir_dist.descriptors.huggingface.text_encoder import TextEncoder
    from cbir_dist.descriptors.huggingface.weights import latest_weights

    keep_only("vision_model")
    assert TextEncoder(latest_weights(str(tmp_path), True))(["bus"]).shape == (1, 32)


def test_another_tokenizer_is_refused(tmp_path):
    save_tiny(tmp_path)
    descriptor, file = Siglip(str(tmp_path), device="cpu"), tmp_path / "tokenizer.json"
    assets = descriptor.create_assets()
    file.write_text(file.read_text().replace("bus", "car"))
    with pytest.raises(UsageError, match=r"other weights.*--add-descriptor siglip --change"):
        descriptor.embed_text(["car"], assets)
    file.unlink()
    with pytest.raises(UsageError, match=r"lacks tokenizer\.json"):
        descriptor.create_assets()


def test_a_model_with_no_text_half_and_unknown_words_are_refused(tmp_path):
    save_tiny(tmp_path)
    descriptor = Siglip(str(tmp_path), device="cpu")
    with pytest.raises(UsageError, match="cannot read 'a 红色 bus'"):
        descriptor.embed_text(["a 红色 bus"], descriptor.create_assets())
    transformers.ViTModel(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="not a model of both images and text"):
        descriptor.create_assets()


def test_a_large_file_is_hashed_again_only_after_a_change(tmp_path, monkeypatch):
    from cbir_dist.descriptors.huggingface import weights

    hashed, file_digest = [], weights.hashlib.file_digest
    monkeypatch.setattr(
        weights.hashlib, "file_digest", lambda *a: hashed.append(1) or file_digest(*a)
    )
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(weights, "_LARGE_BYTES", 0)
    file = tmp_path / "model.safetensors"
    file.write_bytes(b"old")
    old, status = weights._file_sha256(file), file.stat()
    assert weights._file_sha256(file) == old and len(hashed) == 2  # too new to be trusted
    monkeypatch.setattr(weights, "_CLOCK_SECONDS", 0)
    time.sleep(0.05)
    assert weights._file_sha256(file) == weights._file_sha256(file) == old and len(hashed) == 3
    file.write_bytes(b"new")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert weights._file_sha256(file) != old


def test_the_published_model_matches_words_and_pictures(published):
    descriptor, assets = published
    extract = descriptor.extractor(assets)
    features = extract(IMAGES)
    assert np.array_equal(extract(IMAGES[2:]), features[2:])
    texts = ["cat", "Coffee", "astronaut", "eine Katze", "一杯咖啡", "  COFFEE\n"]
    vectors = descriptor.embed_text(texts, assets)
    assert (vectors @ unit(features).T).argmax(axis=1).tolist() == [0, 1, 2, 0, 1, 1]
    assert np.array_equal(vectors[1], vectors[5])


def test_a_script_outside_the_vocabulary_is_refused(published):
    descriptor, assets = published
    with pytest.raises(UsageError, match="cannot read"):
        descriptor.embed_text(["\U00012000\U00012031"], assets)  # cuneiform


def test_a_text_is_never_cut_short(published):
    descriptor, assets = published
    assert np.isfinite(descriptor.embed_text(["cat " * 63], assets)).all()
    with pytest.raises(UsageError, match=r"65 tokens long.*at most 64"):
        descriptor.embed_text(["cat " * 64], assets)
