"""Published models, which `make test-models` downloads: 3 GB in all."""

import subprocess
import sys

import pytest
import torch
import transformers

from minidl import models

pytestmark = pytest.mark.download

SMOL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTION = "Explain in a few sentences why the sky is blue."


@pytest.mark.parametrize("name", [SMOL, GRANITE])
def test_the_first_32_greedy_tokens_are_transformers(name, device):
    ids = models.load_tokenizer(name).encode_chat(QUESTION)
    chat = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )
    assert ids == chat["input_ids"][0].tolist()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = theirs.generate(**chat, max_new_tokens=32, do_sample=False)[0, len(ids) :].tolist()
    del theirs
    assert len(expected) == 32
    assert models.load(name, device=device).generate(ids, 32) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_granite_answers_in_bfloat16_within_4_gb():
    program = "import sys, minidl.cli; minidl.cli.main(sys.argv[1:]); print(open('/proc/self/status').read())"
    options = ["--chat", "--prompt", "What is the capital of France?", "--temperature", "0", "--dtype", "bfloat16"]
    command = [sys.executable, "-c", program, "generate", GRANITE, "--device", "cpu", *options]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    peak = int(output.partition("VmHWM:")[2].split()[0]) * 1024
    print(f"peak: {peak / 1e9:.2f} GB")
    assert "Paris" in output and peak < 4e9
