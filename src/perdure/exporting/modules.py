"""A net's two halves as modules that torch can trace for batches of any size."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.nets.heads import Blend
from perdure.nets.mean_field import BayesianMlp
from perdure.nets.text import Bert, TextBackbone
from perdure.nets.transformer import Block


class Features(nn.Module):
    """For images and vectors."""

    def __init__(self, net: Net) -> None:
        super().__init__()
        self.net, self.views = net, net.head.views()

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.net.head.read(self.net.backbone, inputs, view) for view in self.views], 1)


class TextFeatures(nn.Module):
    """perdure groups texts by length, which a graph cannot do. This masks the padding, on the right, instead."""

    def __init__(self, backbone: TextBackbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states, real = self._states(input_ids, attention_mask), attention_mask[..., None]
        match self.backbone.tokens.pooling:
            case "mean":
                pooled = (states * real).sum(1) / real.sum(1)
            case "max":
                pooled = states.masked_fill(real == 0, -torch.inf).amax(1)
            case "first":
                pooled = states[:, 0]
            case "last":
                pooled = states.gather(1, (real.sum(1, keepdim=True) - 1).expand(-1, -1, states.shape[2]))[:, 0]
        return self.backbone.projected(pooled)

    def _states(self, ids: Tensor, mask: Tensor) -> Tensor:
        if not isinstance(bert := self.backbone, Bert):
            return bert.get_submodule("model")(input_ids=ids, attention_mask=mask).last_hidden_state
        x = bert.norm_in(F.embedding(ids, bert.words) + bert.positions[: ids.shape[1]])
        for block in bert.blocks:
            assert isinstance(block, Block)
            query, key, value = block.qkv(x).unflatten(2, (3, block.spec.heads, -1)).permute(2, 0, 3, 1, 4)
            scores = (query * query.shape[-1] ** -0.5 @ key.mT).masked_fill(mask[:, None, None] == 0, -torch.inf)
            x = block.feed_forward(x + block.proj((scores.softmax(-1) @ value).transpose(1, 2).flatten(2)))
        return x


class Variational(nn.Module):
    """A graph cannot look up the output heads, nor cut a batch into blocks."""

    def __init__(self, head: BayesianMlp) -> None:
        super().__init__()
        self.head, self.output_heads = head, head.output_heads()

    def forward(self, features: Tensor) -> Tensor:
        return self.head.scores(features, self.output_heads)


class Probabilities(nn.Module):
    """From features. A blend's idle heads are left out."""

    def __init__(self, net: Net) -> None:
        super().__init__()
        head = Variational(net.head) if isinstance(net.head, BayesianMlp) else net.head
        active = {head.options[name]: x for name, x in head.active.items()} if isinstance(head, Blend) else {head: 1.0}
        self.heads, self.factors = nn.ModuleList(active), [x / float(net.temperature) for x in active.values()]

    def forward(self, features: Tensor) -> Tensor:
        scores = [factor * head(features) for head, factor in zip(self.heads, self.factors, strict=True)]
        return sum(scores[1:], scores[0]).softmax(1)
