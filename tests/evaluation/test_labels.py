import unicodedata

import cbir_dist
from tests.support import write_image


def test_labels_and_paths_as_people_spell_them(tmp_path, build, caplog):
    decomposed = unicodedata.normalize("NFD", "café")
    labels = [
        *("café", "café", decomposed, "café".encode()),
        *("wild rose", "wild rose", "WILD  Rose "),
        *(1, 1.0, "a", "a", "A", "#N/A"),
    ]
    for seed in range(len(labels)):
        write_image(tmp_path / f"photos/{decomposed}/{seed}.jpg", seed)
    build(tmp_path / "photos", tmp_path / "index")
    by_path = {f"café/{seed}.jpg": label for seed, label in enumerate(labels)}
    result = cbir_dist.open_index(tmp_path / "index").evaluate(by_path)
    queries = {name: scores.queries for name, scores in result.classes.items()}
    assert queries == {"café": 4, "wild rose": 3, "1": 2, "a": 2}
    assert (result.unlabelled, result.unmatched) == (1, 0)
    assert "'wild rose' = 'WILD  Rose '" in caplog.text
    assert "is not scored: 'A'." in caplog.text
