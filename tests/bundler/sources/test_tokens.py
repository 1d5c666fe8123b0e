"""Text becomes the ids that the model's own tokenizer gives, and ids become text."""

import json
from pathlib import Path

import pytest

import bundler
from bundler.sources.tokens import Tokenizer
from tests.support.sources import tokenizer_json, write

pytestmark = pytest.mark.usefixtures("inside")

TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% generation %}{{ message.content }}{% endgeneration %}
{% endfor %}
{% if add_generation_prompt %} ={% endif %}"""


def test_a_sentence_is_padded_or_cut_to_its_length(read):
    write("t.json", tokenizer_json())
    assert read("t.json,text=a, b=a,length=7").tolist() == [[6, 2, 3, 4, 5, 2, 1]]
    assert read("t.json,text=a b a,length=3").tolist() == [[6, 2, 4]]
    assert read("t.json,text=a,length=3,key=attention_mask").tolist() == [[1, 1, 0]]


def test_a_pair_of_texts_gets_two_token_types(read):
    definition = json.loads(tokenizer_json())
    definition["post_processor"]["pair"][-1]["Sequence"]["type_id"] = 1
    write("t.json", json.dumps(definition))
    assert read("t.json,text=a,pair=b, a").tolist() == [[6, 2, 4, 3, 2]]
    assert read("t.json,text=a,pair=b,length=4,key=token_type_ids").tolist() == [[0, 0, 1, 0]]


def test_a_sentence_is_padded_as_its_tokenizer_says_but_a_prompt_never(read):
    padding = {"strategy": {"Fixed": 9}, "direction": "Left", "pad_id": 5}
    padding |= {"pad_type_id": 0, "pad_token": "=", "pad_to_multiple_of": None}
    cut = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    write("t.json", tokenizer_json(padding=padding, truncation=cut))
    assert read("t.json,text=a b,length=4").tolist() == [[5, 6, 2, 4]]
    assert Tokenizer("t.json").encode("a b") == [6, 2, 4]


def test_decoding_spells_out_special_tokens_and_skips_unknown_ids():
    assert Tokenizer(write("t.json", tokenizer_json())).decode([6, 2, 99, -1, 4]) == "<s> a b"


@pytest.mark.parametrize(
    ("settings", "own_file"),
    [
        ({"chat_template": TEMPLATE}, None),
        ({"chat_template": [{"name": "default", "template": TEMPLATE}]}, None),
        ({"chat_template": "b"}, TEMPLATE),
    ],
)
def test_a_chat_gets_its_template_and_no_second_start_token(settings, own_file):
    write("tokenizer_config.json", json.dumps({"bos_token": {"content": "<s>"}, **settings}))
    if own_file:
        write("chat_template.jinja", own_file)
    assert Tokenizer(write("t.json", tokenizer_json())).encode("a", chat=True) == [6, 2, 5]


def test_end_tokens_come_from_the_files_beside_it():
    path = write("tokenizer.json", tokenizer_json())
    assert Tokenizer(path).end_tokens == ()
    write("tokenizer_config.json", '{"eos_token": "="}')
    assert Tokenizer(path).end_tokens == (5,)
    write("generation_config.json", '{"eos_token_id": [3, 5]}')
    assert Tokenizer(".").end_tokens == (3, 5)
    for written, ids in (("0", (0,)), ("3.0", (3,)), ('["3", 4]', (3, 4)), ("null", (5,))):
        write("generation_config.json", f'{{"eos_token_id": {written}}}')
        assert Tokenizer(path).end_tokens == ids
    write("generation_config.json", '{"eos_token_id": "</s>"}')
    with pytest.raises(bundler.Error, match=r"generation_config\.json: eos_token_id cannot be"):
        _ = Tokenizer(path).end_tokens


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.json", "{}", "t.json: It is not a tokenizer.json"),
        ("other.json", "", "no chat template beside it"),
        ("tokenizer_config.json", "{", "tokenizer_config.json: It is not valid JSON"),
        ("chat_template.jinja", "{% if %}", "chat_template.jinja: Its chat template fails"),
        ("chat_template.jinja", "{{ raise_exception('No system turn') }}", "No system turn"),
        ("chat_template.jinja", "{{ messages.__class__.__name__ }}", "unsafe"),
    ],
)
def test_mistakes_name_their_cause(name, content, words):
    write("t.json", tokenizer_json())
    write(name, content)
    with pytest.raises(bundler.Error, match=words):
        Tokenizer("t.json").encode("a", chat=True)


def test_a_tokenizer_that_makes_its_library_panic_is_refused(read):
    write("t.json", tokenizer_json().replace('"special_tokens": {"<s>"', '"special_tokens": {"x"'))
    with pytest.raises(bundler.Error, match=r"t\.json"):
        read("t.json,text=a")


@pytest.mark.network
@pytest.mark.parametrize(
    ("reader", "prompt"),
    [
        ("AutoTokenizer", "Wie spät ist es? {{ 1 }} <b>\n"),
        # AutoTokenizer leaves out this tokenizer.json's rule for digits. This class keeps it.
        ("PreTrainedTokenizerFast", "Count:\n 42"),
    ],
)
def test_a_real_chat_equals_transformers(reader, prompt):
    import transformers
    from huggingface_hub import hf_hub_download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    theirs = getattr(transformers, reader).from_pretrained(name)
    ours = Tokenizer(Path(hf_hub_download(name, "tokenizer.json")))
    turn = [{"role": "user", "content": prompt}]
    ids = theirs.apply_chat_template(turn, add_generation_prompt=True, return_dict=False)
    assert ours.encode(prompt, chat=True) == ids
    assert ours.encode(prompt) == theirs.encode(prompt)
    assert ours.decode(ids) == theirs.decode(ids)
    assert ours.end_tokens == (theirs.eos_token_id,)
