"""The Mamba and RWKV examples, on tiny models that are saved to a folder."""

import subprocess
import sys
from pathlib import Path

import pytest
import transformers

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.full
@pytest.mark.parametrize("name", ["mamba", "rwkv"])
def test_a_swapped_loop_gives_the_stock_logits_and_gradients(name, tmp_path):
    sizes = {"vocab_size": 50, "hidden_size": 24, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(name, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    command = [
        sys.executable,
        EXAMPLES / f"swap_{name}.py",
        "--model",
        tmp_path,
        "--tokens",
        "70",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    label, logits, gradients, *_ = done.stdout.splitlines()[-1].split()
    assert label == "opmill" and 0 < float(logits) + float(gradients) < 1e-3
