from api.journeys import texts
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import perdure
from perdure.core.state import as_tensor
from perdure.data.cuts import Cuts
from perdure.data.read import read_inputs
from perdure.nets.backbones import MOST_CHARACTERS
from perdure.nets.text import Bert, BertSpec, Tokens
from perdure.nets.transformer import BlockSpec


def test_a_text_counts_as_cut_from_the_first_token_or_character_that_is_lost(caplog):
    tokenizer = Tokenizer(models.WordLevel({"[CLS]": 0, "[SEP]": 1, "[UNK]": 2}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    block = BlockSpec(width=8, heads=2, hidden=16, eps=1e-6, norm_first=False)
    bert = Bert(BertSpec(tokens=Tokens(most=20, pooling="mean", prompt="q "), block=block, depth=1))
    bert.vocabulary = as_tensor(tokenizer.to_str().encode())
    whole, cut = ["." * 17, "é " * 17, "x" * 640, "hi"], ["." * 18, "é " * 18, "x" * 641]
    for inputs, count in ((whole, 0), (whole + cut, 3)):
        cuts = Cuts(read_inputs(inputs, kind="text"), bert)
        assert ([record.content for record in cuts.source.records()], cuts.count) == (inputs, count)
    assert caplog.messages == ["Cut 3 of 7 texts to the backbone's length, 20 tokens. The rest of each is not read."]


def test_learn_evaluate_and_predict_each_give_the_count(tmp_path, caplog):
    inputs, labels = texts("ab", 6)
    inputs[0] += "." * MOST_CHARACTERS
    learned = perdure.learn(model := tmp_path / "model", inputs, labels, new=True, recipe="lda", backbone="ngrams")
    results = learned, perdure.evaluate(model, inputs, labels), perdure.predict(model, inputs)
    assert [result.cut_texts for result in results] == [1, 1, 1]
    assert caplog.text.count("Cut 1 of 12 texts to the backbone's length, 20,000 characters") == 3
