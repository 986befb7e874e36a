import pytest

from clickloop import ClickloopError
from clickloop.config_file import load_config


@pytest.fixture
def load(tmp_path):
    def load(text="", **environ):
        (tmp_path / "clickloop.toml").write_text(text)
        return load_config({"CLICKLOOP_CONFIG": str(tmp_path / "clickloop.toml"), **environ})

    return load


def test_the_environment_overrides_the_file_with_values_of_every_type(load):
    config = load(
        '[join]\nwindow = "1.5m"\nhistory = 3\n[kafka]\nclient = { "client.id" = "x" }',
        CLICKLOOP_JOIN__HISTORY="7",
        CLICKLOOP_JOIN__EXCLUDE="bot, 12",
        CLICKLOOP_KAFKA__PREFIX="007",
        CLICKLOOP_KAFKA__CLIENT__SASL_PASSWORD="1e5",
        CLICKLOOP_AUCTION__RESERVE="0.25",
        CLICKLOOP_FEATURES__AD='{ price = "number" }',
    )
    assert (config.join.window, config.join.history) == (90_000, 7)
    assert config.join.exclude == ("bot", "12")
    assert (config.kafka.prefix, config.auction.reserve) == ("007", 0.25)
    assert config.kafka.client == {"client.id": "x", "sasl.password": "1e5"}
    assert config.features.ad == {"price": "number"}
    assert "1e5" not in repr(config)


def test_client_settings_need_no_quotes_and_the_environment_still_wins(load):
    text = '[kafka.client]\nsasl.username = "me"\nsasl.password = "old"\n"linger.ms" = 5'
    config = load(text, CLICKLOOP_KAFKA__CLIENT__SASL_PASSWORD="[new")
    assert config.kafka.client == {"sasl.username": "me", "sasl.password": "[new", "linger.ms": 5}


def test_a_model_is_the_shared_settings_under_its_preset_under_its_own(load):
    config = load(
        '[model]\nhashes = 5\nlayers = [8]\n[models.big]\npreset = "memonet_avazu"\nembedding = 7',
        CLICKLOOP_MODELS__BIG__ORDERS="2,3",
    )
    big, dcn = config.model_named("big"), config.model_named("dcn")
    assert (big.backbone, big.hashes, big.embedding, big.orders) == ("dnn", 9, 7, (2, 3))
    assert (dcn.backbone, dcn.hashes, dcn.layers, dcn.orders) == ("dcn", 5, (8,), ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[join]\nwindw = '1m'", r"clickloop.toml: unknown setting join.windw; .* join.window\?"),
        ("[jion]", "unknown setting jion"),
        ("join = 3", r"\[join\] must be a table"),
        ("[join]\nwindow = 600", "join.window: 600 is not a duration"),
        ("[join]\nhistory = -1", "join.history must be"),
        ("[features]\nad = { a = 'colour' }", "features.ad: .*colour"),
        ("[features]\nad = { ad_id = 'category' }", "always a feature"),
        ("[auction]\nsquash = nan", "auction.squash"),
        ("[train]\nmodels = []", "at least one model"),
        ("[source]\nad = { a = 'b' }", "features.ad does not list"),
        ("[models.big]\nhashs = 3", r"unknown setting models.big.hashs; .*models.big.hashes"),
        ("[models.big]\norders = [1]", "orders must be from 2"),
        ("[train]\nmodels = ['../x']", "cannot name a model"),
        ("[kafka.client]\ngroup.id = 'mine'", "leave out group.id"),
        ("[kafka]\noauth = 'eyJhbGciOi.x.y'", "^kafka.oauth names a function(?!.*eyJ)"),
        ("[kafka]\nbrokers = 'me:hunter2@host:9092'", "^kafka.brokers takes HOST(?!.*hunter2)"),
        ("[adapter]\nclicks = 'taps'", "needs adapter.impressions"),
        ("[join", "cannot read .*line 1|cannot read .*end of document"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ClickloopError, match=message):
        load(text)


def test_a_mistake_in_the_environment_names_its_variable(load):
    with pytest.raises(ClickloopError, match="CLICKLOOP_KAFKA__BROKER: unknown"):
        load(CLICKLOOP_KAFKA__BROKER="x")
