import pytest
import torch
from nets.backbone_checks import jittered

from perdure.errors import PerdureError
from perdure.nets.text import TOKENS_AT_ONCE, Bert, BertSpec, Tokens, padded
from perdure.nets.transformer import BlockSpec


@pytest.fixture
def bert():
    block = BlockSpec(width=8, heads=2, hidden=16, eps=1e-6, norm_first=False)
    bert = Bert(BertSpec(tokens=Tokens(most=200, pooling="mean"), block=block, depth=1))
    bert.words = torch.nn.Parameter(torch.randn(10, 8))
    torch.nn.init.normal_(bert.positions)
    return jittered(bert)


def test_a_batch_too_large_for_one_pass_keeps_its_order(bert):
    rows = [torch.randint(10, (length,)).tolist() for length in [200, 1, 150, 200, 32] * 8]
    assert sum(map(len, rows)) > 2 * TOKENS_AT_ONCE
    torch.testing.assert_close(bert(padded(rows)), torch.cat([bert(padded([row])) for row in rows]))


def test_a_damaged_tokenizer_is_named(bert):
    with pytest.raises(PerdureError, match="tokenizer cannot be read"):
        bert.collate(["a text"])
