"""A text backbone's tokenizer, with all that perdure does around it built in."""

from tokenizers import Tokenizer, normalizers

from perdure.nets.text import TextBackbone


def standalone(backbone: TextBackbone) -> Tokenizer:
    tokenizer = Tokenizer.from_str(backbone.tokenizer.to_str())
    steps = [normalizers.Strip(), normalizers.NFC()]
    steps += [normalizers.Prepend(backbone.tokens.prompt)] if backbone.tokens.prompt else []
    tokenizer.normalizer = normalizers.Sequence([*steps, *filter(None, [tokenizer.normalizer])])
    tokenizer.enable_padding()
    return tokenizer
