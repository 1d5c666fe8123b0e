from pathlib import Path

MODEL = Path(__file__).parent.parent / "models" / "keywords.ptl"


def test_the_download_is_small(assert_size):
    assert_size(MODEL, "80 KB", part="download")


def test_samples_cost_little(assert_sample_growth):
    assert_sample_growth(MODEL, "5 KB")


def test_the_weights_have_not_grown(assert_size_baseline):
    assert_size_baseline(MODEL, "../sizes.json", part="weights")
