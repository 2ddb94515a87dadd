"""An update describes again the files that the decoder now reads differently, and no others."""

import numpy as np
import pytest
from PIL import Image

from cbir_dist.indexing import builder, commit, compute, pipeline
from tests.indexing.support import counts, head, interleaved, ranking
from tests.support import encoded, picture


def white_glyph(seed):
    alpha = np.asarray(picture(seed).convert("L")) > 90
    return Image.fromarray(np.dstack([np.full((*alpha.shape, 3), 255), 255 * alpha]).astype("u1"))


@pytest.fixture
def old_index(photos, tmp_path, build):
    """As revision 1 left it: it laid white glyphs on white."""
    glyphs = [encoded(white_glyph(seed), "PNG") for seed in range(2)]
    for number, data in enumerate(glyphs):
        (photos / f"glyph {number}.png").write_bytes(data)
    picture(100).save(photos / "ordinary.tif")
    picture(101).save(photos / "ordinary.png")
    blank, decode = encoded(Image.new("RGB", (64, 48), "white"), "PNG"), compute.decode_sizes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            compute, "decode_sizes", lambda d, area: decode(blank if d in glyphs else d, area)
        )
        for module in (builder, commit):
            patch.setattr(module, "REVISION", 1)
        build(photos, tmp_path / "index")
    return tmp_path / "index"


def test_only_misread_files_are_described_again(old_index, photos, tmp_path, build, update):
    report = update(old_index, refit="never")
    assert (counts(report), report.read, report.decoded) == ({"changed": 2, "unchanged": 26}, 3, 2)
    assert update(old_index, refit="now").read == 0
    build(photos, tmp_path / "fresh")
    assert dict(ranking(old_index)) == pytest.approx(dict(ranking(tmp_path / "fresh")))


def test_a_misread_row_lends_nothing_to_a_copy(old_index, photos, update):
    away = (photos / "glyph 0.png").rename(photos.parent / "away.png")
    assert update(old_index).decoded == 1
    away.rename(photos / "back.png")
    assert update(old_index).decoded == 1


def test_a_misread_file_that_is_out_of_reach_is_not_forgotten(old_index, photos, update):
    glyph, away = photos / "glyph 0.png", photos.parent / "away.png"
    with interleaved(pipeline, "extract_all", lambda: glyph.rename(away)):
        assert update(old_index).failed == 1
    assert head(old_index).decoder == 1
    away.rename(glyph)
    assert (update(old_index).decoded, head(old_index).decoder) == (1, 2)


def test_decoding_for_an_added_descriptor_is_no_drift(old_index, update, sketch):
    assert not update(old_index, add_descriptor=sketch).refitted
    assert head(old_index).descriptors[0].model.changes == 2
