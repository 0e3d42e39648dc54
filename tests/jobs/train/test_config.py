import pytest

from prostaray.errors import InputError
from prostaray.models.methods import METHODS
from prostaray.runs.config import resolve
from tests.trained import trus_model


@pytest.mark.parametrize("method", ["mr", "trus"])
def test_every_preset_is_valid_and_they_differ(method):
    assert len({resolve(METHODS[method], preset, None, [], None) for preset in ("tiny", "cpu", "gpu", "paper")}) == 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "seed: 3\nmr:\n  design: published\n  published: {detector: global}"),
        ("c.json", '\ufeff{"seed": 3, "mr.design": "published", "mr": {"published": {"detector": "global"}}}'),
        ("c.TOML", 'seed = 3\n[mr]\ndesign = "published"\npublished.detector = "global"'),
    ],
)
def test_a_file_overrides_the_preset_and_set_overrides_the_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    config = resolve(
        METHODS["mr"], "tiny", str(tmp_path / name), ["seed=4", "mr.published.fine.learning_rate=1e-3"], None
    )
    assert (config.seed, config.mr.design, config.mr.published.detector) == (4, "published", "global")
    assert (config.mr.published.fine.learning_rate, config.mr.published.fine.steps) == (0.001, 60)


def test_a_list_setting_takes_one_value_or_several():
    assert resolve(METHODS["trus"], "cpu", None, ["trus.baselines=unet"], None).trus.baselines == ("unet",)
    assert resolve(METHODS["trus"], "cpu", None, ["trus.baselines=[unet,shape]"], None).trus.baselines == (
        "unet",
        "shape",
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("detector=global", r"no setting detector. Did you mean mr\.published\.detector"),
        ("trus.sweep=auto", "no setting trus.sweep"),
        ("mr.published.detector=best", "mr.published.detector: Input should be 'adaptive'"),
        ("mr.cascade.gland.steps=0", "mr.cascade.gland.steps: Input should be greater than 0"),
        ("mr.cascade.box_pixels=50", "multiple of 16"),
        ("mr.refinement.anchor=.nan", "mr.refinement.anchor"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_wrong_key_or_value_is_named(override, message):
    with pytest.raises(InputError, match=message):
        resolve(METHODS["mr"], "cpu", None, [override], None)


def test_fine_tuning_keeps_the_sources_network_and_refuses_the_other_method():
    source = trus_model()
    network = resolve(METHODS["trus"], "cpu", None, [], source.settings).trus.network
    assert (network.widths, network.pixel_mm) == (source.settings.network.widths, 1.2)
    assert network.schedule.learning_rate < source.settings.network.schedule.learning_rate
    with pytest.raises(InputError, match="trus model"):
        resolve(METHODS["mr"], "cpu", None, [], source.settings)
