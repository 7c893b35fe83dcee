"""The swaps of examples/ leave a model's logits, loss curve and weights as they were."""

from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from tiny_models import VOCABULARY, TinyLlama, TinyResNet

import generated
import runtime

STEPS = 20
every_mode = pytest.mark.parametrize(
    "mode",
    [
        "eager",
        "emulated",
        "aot_eager",
        pytest.param("inductor", marks=pytest.mark.full),
    ],
)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    # Another test may have loaded ops of the same names.
    generated._package.activate(*generated._OPS)


def counting_batches():
    """Each token is the one before it plus one. Some labels are ignored."""
    tokens = (torch.randint(VOCABULARY, (STEPS, 3, 1)) + torch.arange(9)) % VOCABULARY
    return list(zip(tokens, tokens.masked_fill(tokens == 5, -100)))


def check_training(example, script, model, batches, mode, learning_rate=0.2):
    """Returns how often a forward calls each generated op."""
    harness = example("side_by_side")
    backend = None if mode in ("eager", "emulated") else mode
    with runtime.emulate() if mode == "emulated" else nullcontext():
        stock, swapped = harness.prepare(
            model, script.TASK, batches[0], learning_rate, backend
        )
        harness.train([stock, swapped], batches)
    assert len(stock.losses) == STEPS and stock.losses[-1] < 0.8 * stock.losses[0]
    assert max(harness.differences(stock, swapped)) < 1e-5
    states = swapped.model.state_dict(), stock.model.state_dict()
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-4)
    with (
        torch.no_grad(),
        torch.compiler.set_stance("force_eager"),
        torch.autograd.profiler.profile() as profile,
    ):
        logits = [script.forward(r.model.eval(), *batches[0]) for r in (stock, swapped)]
    torch.testing.assert_close(*logits, rtol=1e-4, atol=1e-4)
    names = (event.name.partition("::") for event in profile.function_events)
    return Counter(name for space, _, name in names if space == "opmill")


@every_mode
def test_a_language_model_trains_the_same(example, mode):
    script = example("swap_language_model")
    calls = check_training(example, script, TinyLlama(), counting_batches(), mode)
    assert calls == {"rms_norm": 3, "swiglu": 1, "cross_entropy": 1}


@every_mode
def test_a_resnet_trains_the_same(example, mode):
    script = example("swap_resnet")
    batches = [script.stripes(8, 14) for _ in range(STEPS)]
    calls = check_training(example, script, TinyResNet(), batches, mode)
    assert calls == {"batch_norm": 2}


@pytest.mark.full
def test_the_llama_of_transformers_trains_the_same(example):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=50,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    model, script = transformers.LlamaForCausalLM(config), example(
        "swap_language_model"
    )
    calls = check_training(example, script, model, counting_batches(), "eager")
    assert calls == {"rms_norm": 5, "swiglu": 2, "cross_entropy": 1}


@pytest.mark.parametrize(
    "options", [{"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_a_swapped_batch_norm_keeps_its_options(example, options):
    stock, swapped = (torch.nn.BatchNorm2d(3, **options) for _ in range(2))
    example("swap_resnet").swap(swapped)
    for training in True, True, False:
        x = torch.randn(4, 3, 2, 2) + 1
        torch.testing.assert_close(swapped.train(training)(x), stock.train(training)(x))


def test_a_model_that_a_swap_does_not_fit_is_refused(example):
    model = TinyLlama()
    with pytest.raises(ValueError, match="no torch.nn.BatchNorm2d"):
        example("swap_resnet").swap(model)
    model.config.hidden_act = "gelu"
    with pytest.raises(ValueError, match="with SiLU"):
        example("swap_language_model").swap(model)


def test_the_comparison_reports_both_models_and_fails_a_wrong_swap(example, capsys):
    script, harness = example("swap_language_model"), example("side_by_side")

    def compare(swap):
        options = {"mode": "eager", "learning_rate": 0.2, "tolerance": 1e-5}
        harness.compare(
            TinyLlama(), script.TASK._replace(swap=swap), counting_batches(), **options
        )

    def swap_wrongly(model):
        script.swap(model)
        model.model.norm.eps = 1e-6

    compare(script.swap)
    header, *rows = capsys.readouterr().out.splitlines()[1:]
    assert "step ms" in header and "peak MB" in header
    assert [row.split()[1] for row in rows] == ["stock", "swapped"]
    with pytest.raises(SystemExit, match="differ by more than 1e-05"):
        compare(swap_wrongly)


def test_the_comparison_fails_a_wrong_gradient_only_by_its_losses(example):
    script, harness = example("swap_language_model"), example("side_by_side")

    def swap_wrongly(model):
        script.swap(model)
        model.model.norm.weight.register_hook(lambda gradient: 2 * gradient)

    given = TinyLlama(), script.TASK._replace(swap=swap_wrongly), counting_batches()
    options = {"mode": "eager", "learning_rate": 0.2, "tolerance": 1e-5}
    harness.compare(*given, **options, judge_losses=False)
    with pytest.raises(SystemExit, match="differ by more than 1e-05"):
        harness.compare(*given, **options)
