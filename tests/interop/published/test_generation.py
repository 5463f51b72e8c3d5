"""Greedy, beam and chat outputs against those of transformers, in f32."""

import json

import numpy as np
import pytest
import torch
import transformers

import presk
import presk.api.serving
from presk.interop.published.generation import read_decoding
from presk.running.serve.chat import Template, read_template
from tests.support.architectures import tiny
from tests.support.published import byte_tokenizer, tiny_model
from tests.support.refusals import assert_fails

KERNEL = {"realize": "f32", "backend": "kernel"}
STOPS = list(range(0, 256, 6))
TEMPLATE = """{{ bos_token }}
{% for message in messages %}
  {% if message.role == "tool" %}{{ raise_exception("no tools") }}{% endif %}
  {% generation %}<{{ message.role[0] }}{{ message.content | tojson }}{% endgeneration %}
{% endfor %}
{% if add_generation_prompt %}>{% endif %}"""
WHISPER = {
    "decoder_start_token_id": 90,
    "eos_token_id": 89,
    "pad_token_id": 89,
    "forced_decoder_ids": [[1, None], [2, 96]],
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": 91, "<|de|>": 92, "<|fr|>": 93, "<|es|>": 94},
    "task_to_id": {"translate": 95, "transcribe": 96},
    "no_timestamps_token_id": 100,
    "suppress_tokens": [*range(0, 88, 2), *range(90, 101)],
    "begin_suppress_tokens": list(range(1, 60, 2)),
}

pytestmark = [
    pytest.mark.filterwarnings("ignore:the model has no tokenizer"),
    pytest.mark.filterwarnings("error:no cache"),
]


def theirs(model, prompt, count, beams=1, **settings):
    ids = torch.tensor([prompt])
    settings |= {"max_new_tokens": count, "num_beams": beams, "do_sample": False}
    whole = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0].tolist()
    return whole[1 if model.config.is_encoder_decoder else len(prompt) :]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model = tiny_model("llama", folder, eos_token_id=STOPS)
    settings = {"chat_template": TEMPLATE, "bos_token": {"__type": "AddedToken", "content": "^"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder, model, *presk.pretrained(folder)[:2]


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.5},
        {"beams": 2},
        {"beams": 3, "length_penalty": 0.0},
        {"beams": 4, "length_penalty": 2.0, "repetition_penalty": 1.3},
    ],
    ids=str,
)
def test_beams_and_penalties_give_the_tokens_of_transformers(llama, settings):
    _, model, program, params = llama
    for prompt in ([7], [9, 200, 31], [77, 1, 1, 15]):
        ours = program.generate(params, prompt, 10, 0, realize="f32", **settings)
        assert ours == theirs(model, prompt, 10, **settings)


def reply(folder, model, messages, count):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return tokenizer.decode([x for x in theirs(model, ids, count) if x not in STOPS])


def test_a_chat_has_the_reply_of_transformers(llama, cli):
    folder, model, program, params = llama
    messages = [{"role": "system", "content": "<é>"}, {"role": "user", "content": "Hi"}]
    first, how = reply(folder, model, messages, 5), {"temperature": 0, "realize": "f32"}
    assert first and program.chat(params, messages, 5, **how) == first
    assert "".join(program.chat(params, messages, 5, stream=True, **how)) == first

    assert cli("pull", folder, "-o", "out").exit_code == 0
    serve = (
        "serve",
        "out/serve.psk",
        "--chat",
        "--tokens",
        5,
        "--temperature",
        0,
        "--realize",
        "f32",
    )
    serve += "--backend", "native"
    result = cli(*serve, "--system", "<é>", "--json", input="Hi\n\nAnd?\n")
    later = [
        *messages,
        {"role": "assistant", "content": first},
        {"role": "user", "content": "And?"},
    ]
    replies = [json.loads(line)["text"] for line in result.stdout.splitlines()]
    assert replies == [first, reply(folder, model, later, 5)]
    answer = cli(*serve, "--stdio", input=json.dumps({"messages": messages})).stdout
    assert json.loads(answer.splitlines()[-1])["result"]["text"] == first
    assert_fails(cli(*serve, "--prompt", 1), None, "--chat takes text")


def test_a_reply_ends_where_the_context_is_full(llama):
    _, _, program, params = llama
    own = presk.api.serving.service(program, params, chat=True, realize="f32", stop=[])
    record = own.chat("x" * 80)
    assert len(record["prompt"]) + len(record["generated"]) == 96 + 1


@pytest.mark.parametrize(
    ("text", "messages", "words"),
    [
        (TEMPLATE, [{"role": "tool", "content": ""}], "fails: no tools"),
        (TEMPLATE, [{"content": ""}], "a message is a dict"),
        (TEMPLATE, [], "list of messages"),
        ("{% if %}", "Hi", "the chat template fails"),
        ("{{ messages.append(1) }}", "Hi", "unsafe"),
    ],
)
def test_a_fault_of_a_template_or_of_its_messages_is_named(text, messages, words):
    with pytest.raises(presk.PreskError, match=words):
        Template(text, {}).prompt(messages)


@pytest.mark.parametrize("in_files", [False, True])
def test_tools_and_an_older_tokenizers_special_tokens_are_those_of_transformers(tmp_path, in_files):
    texts = {"default": "{{ bos_token }}plain", "tool_use": "{{ bos_token }}{{ tools | tojson }}"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer())
    tokenizer.chat_template = texts
    tokenizer.save_pretrained(tmp_path, save_jinja_files=in_files)
    settings = json.loads((path := tmp_path / "tokenizer_config.json").read_text())
    path.write_text(json.dumps({k: x for k, x in settings.items() if k != "added_tokens_decoder"}))
    (tmp_path / "special_tokens_map.json").write_text('{"bos_token": {"content": "^"}}')
    original, template = type(tokenizer).from_pretrained(tmp_path), read_template(tmp_path)
    (pulled := tmp_path / "pulled").mkdir()
    (pulled / path.name).write_bytes(template.as_settings())
    assert read_template(pulled) == template
    messages = [{"role": "user", "content": "Hi"}]
    for tools in (None, [{"name": "é"}]):
        wanted = original.apply_chat_template(messages, tools=tools, tokenize=False)
        assert template.prompt(messages, {"tools": tools}) == wanted and wanted[0] == "^"
    with pytest.raises(presk.PreskError, match="cannot set `add_generation_prompt`"):
        template.prompt(messages, {"add_generation_prompt": False})


def test_t5_encodes_once_and_translates_as_transformers_does(tmp_path, cli):
    model = tiny("T5ForConditionalGeneration", num_layers=1, num_decoder_layers=1)
    model.generation_config.decoder_start_token_id = 0
    model.save_pretrained(tmp_path / "t5")
    assert cli("pull", "t5", "-o", "out", "--no-check").exit_code == 0
    program, params, _ = presk.pretrained("out")
    prompts = [[5, 17, 40, 1], [9, 1]]
    with pytest.warns(UserWarning, match="each has its own source"):
        ours = program.generate(params, prompts, 5, repetition_penalty=2.0, **KERNEL)
    assert ours == [theirs(model, x, 5, repetition_penalty=2.0) for x in prompts]
    assert program.generate(params, prompts[0], 5, beams=3, **KERNEL) == theirs(
        model, prompts[0], 5, 3
    )

    session = program.session(params, prompts[0], **KERNEL)
    session.step()
    (fork := session.fork()).step(8)
    whole = program.compile("logits", **KERNEL)(params, prompts[:1], [fork.tokens])
    assert fork.logits.tobytes() == whole[0, -1].tobytes()
    exported = cli("export", "out/serve.psk", "--serve", "--target", "c", "-o", "c")
    assert_fails(exported, "E8009", "takes a source")


def test_whisper_finds_the_language_and_transcribes_as_transformers_does(tmp_path, cli):
    model = tiny("WhisperForConditionalGeneration", num_mel_bins=4)
    model.generation_config = transformers.GenerationConfig(**WHISPER)
    model.save_pretrained(tmp_path / "whisper")
    assert cli("pull", "whisper", "-o", "out", "--no-check").exit_code == 0
    features = np.random.default_rng(0).normal(0, 3, (1, 4, 24)).astype(np.float32)
    np.save("sound.npy", features)
    serve = "serve", "out/serve.psk", "--input", "sound.npy", "--tokens", 5, "--json"
    for beams in (1, 3):
        result = cli(*serve, "--beams", beams, "--backend", "kernel", "--realize", "f32")
        record, settings = json.loads(result.stdout), {"max_new_tokens": 5, "num_beams": beams}
        whole = model.generate(torch.tensor(features), return_dict_in_generate=True, **settings)
        assert record["cached"]
        assert record["start"] + record["generated"] == whole.sequences[0].tolist()


@pytest.mark.parametrize(
    "stated",
    [{"language": "German"}, {"language": "fr", "task": "translate"}, {"language": "<|es|>"}],
    ids=str,
)
def test_a_whisper_starts_with_the_language_and_task_that_it_states(tmp_path, stated):
    model = tiny("WhisperForConditionalGeneration", num_mel_bins=4)
    model.generation_config = transformers.GenerationConfig(**WHISPER, **stated)
    (tmp_path / "generation_config.json").write_text(json.dumps(WHISPER | stated))
    start = read_decoding(tmp_path, 101, has_source=True).start
    whole = model.generate(torch.zeros(1, 4, 24), return_dict_in_generate=True, max_new_tokens=1)
    assert [token for own in start for token in own] == whole.sequences[0, :-1].tolist()


@pytest.mark.parametrize(
    ("name", "layers"), [("BloomForCausalLM", "n_layer"), ("OPTForCausalLM", "num_hidden_layers")]
)
def test_added_masks_and_counted_positions_keep_the_cache(name, layers, tmp_path):
    model = tiny(name, eos_token_id=None, pad_token_id=None, **{layers: 1})
    model.save_pretrained(tmp_path)
    program, params, _ = presk.pretrained(tmp_path, check=False)
    prompts = [[5, 17, 40, 8, 3], [9]]
    ours = program.generate(params, prompts, 4, 0, repetition_penalty=2.0, **KERNEL)
    assert ours == [theirs(model, x, 4, repetition_penalty=2.0) for x in prompts]
