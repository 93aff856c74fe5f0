"""Fetching a text encoder, as a spec and its weights. A plain BERT is converted to the built-in one."""

import re
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, normalizers
from torch import Tensor

from perdure.core.state import as_tensor
from perdure.errors import PerdureError, listing
from perdure.nets import hub
from perdure.nets.hub import Config, Weights
from perdure.nets.text import BertSpec, Dense, HubTextSpec, Tokens
from perdure.nets.transformer import BlockSpec

MOST_TOKENS = 512
POOLING = {"mean": "mean", "cls": "first", "lasttoken": "last", "max": "max"}


def text_model(name: str, config: Config) -> tuple[BertSpec | HubTextSpec, Weights]:
    if "vocab_size" not in config or config.get("is_encoder_decoder"):
        raise PerdureError(f"The backbone {name!r} is not a text encoder, and the data is texts.")
    tokens, extras = _sentence_steps(name, config)
    plain_bert = (
        config.get("model_type") == "bert"
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )
    if plain_bert and (checkpoint := hub.fetch(name, "model.safetensors")):
        try:
            spec, weights = convert_bert(config, load_file(checkpoint), tokens)
        except KeyError:
            pass  # transformers knows more layouts and defaults, and reports what is really missing.
        else:
            return spec, weights | extras
    model = hub.pretrained(name, config, hub.TEXT_MODELS)
    generic = HubTextSpec(tokens=tokens, width=model.config.hidden_size, config=hub.config_of(model))
    return generic, hub.prefixed(model) | extras


def _sentence_steps(name: str, config: Config) -> tuple[Tokens, Weights]:
    """The steps around the encoder, as sentence-transformers takes them, with the vocabulary and any dense layers.

    A final Normalize is left out: it keeps each feature's direction, and heads choose their own scale.
    """
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in hub.fetch_json(name, "modules.json")]
    steps = " ".join(step for step, _ in modules)
    if modules and not re.fullmatch("Transformer Pooling( Dense)*( Normalize)?", steps):
        raise _unsupported(name, f"the modules {listing(steps.split())}")
    settings, pooling, prompt = {}, {"pooling_mode": "mean"}, ""
    if modules:
        settings, pooling = hub.fetch_json(name, "sentence_bert_config.json"), _module_config(name, modules[1][1])
        prompts = hub.fetch_json(name, "config_sentence_transformers.json")
        prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
    if prompt and not pooling.get("include_prompt", True):
        raise _unsupported(name, "a prompt that is left out of pooling")
    weights = {"vocabulary": _vocabulary(name, lowercase=bool(settings.get("do_lower_case")))}
    dense = []
    for index, folder in enumerate(folder for step, folder in modules if step == "Dense"):
        layer, weights[f"dense.{index}.weight"], weights[f"dense.{index}.bias"] = _dense(name, folder)
        dense.append(layer)
    positions = config.get("max_position_embeddings") or config.get("n_positions") or MOST_TOKENS
    trained = settings.get("max_seq_length") or hub.fetch_json(name, "tokenizer_config.json").get("model_max_length")
    # RoBERTa and its kin number positions from 2.
    most = min(MOST_TOKENS, positions - 2 * (config.get("model_type") in hub.OFFSET_POSITIONS), trained or MOST_TOKENS)
    tokens = {"most": most, "pooling": _pooling(name, pooling), "prompt": prompt, "dense": dense}
    return Tokens.model_validate(tokens), weights


def _unsupported(name: str, what: str) -> PerdureError:
    return PerdureError(
        f"The backbone {name!r} uses {what}, which perdure cannot reproduce. "
        "Choose another, or wrap it in a torch module and pass that from Python."
    )


def _module_config(name: str, folder: str) -> Config:
    if config := hub.fetch_json(name, f"{folder}/config.json"):
        return config
    raise PerdureError(f"The backbone {name!r} lacks {folder}/config.json, which its modules.json calls for.")


def _pooling(name: str, config: Config) -> str:
    """sentence-transformers writes either the modes' names, or a flag for each mode."""
    flags = [re.sub("^pooling_mode_|_tokens?$", "", key) for key in config if "pooling_mode_" in key and config[key]]
    modes = config.get("pooling_mode") or flags or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) > 1 or modes[0] not in POOLING:
        raise _unsupported(name, f"pooling by {listing(modes)}")
    return POOLING[modes[0]]


def _dense(name: str, folder: str) -> tuple[Dense, Tensor, Tensor]:
    config = _module_config(name, folder)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        raise _unsupported(name, f"a Dense module with the activation {activation!r}")
    ends = {config.get(f"module_{end}_name") for end in ("input", "output")}
    if config.get("use_residual") or not ends <= {None, "sentence_embedding"}:
        raise _unsupported(name, "a Dense module that is not a plain layer on the pooled embedding")
    if not (checkpoint := hub.fetch(name, f"{folder}/model.safetensors")):
        raise _unsupported(name, f"a Dense module without {folder}/model.safetensors")
    weights = load_file(checkpoint)
    weight = weights["linear.weight"].float()
    bias = weights.get("linear.bias", torch.zeros(len(weight))).float()
    return Dense(width=len(weight), tanh=activation == "Tanh"), weight, bias


def _vocabulary(name: str, lowercase: bool) -> Tensor:
    if path := hub.fetch(name, "tokenizer.json"):
        stored = path.read_bytes()
    else:
        from transformers import AutoTokenizer

        with hub.quietly():
            loaded: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # Without a vocabulary file, transformers makes a tokenizer to which every word is unknown.
        if len(loaded) <= len(loaded.all_special_tokens):
            raise PerdureError(f"The backbone {name!r} has no tokenizer. Save one beside its weights.")
        stored = loaded.backend_tokenizer.to_str().encode()
    if lowercase:
        tokenizer = Tokenizer.from_buffer(stored)
        theirs = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *theirs])
        stored = tokenizer.to_str().encode()
    return as_tensor(stored)


def convert_bert(config: Config, checkpoint: Weights, tokens: Tokens) -> tuple[BertSpec, Weights]:
    """A BERT checkpoint under the built-in network's names."""
    theirs = {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): value.float()
        for key, value in checkpoint.items()
    }
    block = BlockSpec(
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        hidden=config["intermediate_size"],
        eps=config.get("layer_norm_eps", 1e-12),
        norm_first=False,
    )
    # A lone text is all in the first segment, so that segment's vector folds into the positions.
    segment = theirs["embeddings.token_type_embeddings.weight"][0]
    ours = {
        "words": theirs["embeddings.word_embeddings.weight"],
        "positions": theirs["embeddings.position_embeddings.weight"][: tokens.most] + segment,
    }
    layers = {
        "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
        "proj": ["attention.output.dense"],
        "norm1": ["attention.output.LayerNorm"],
        "fc1": ["intermediate.dense"],
        "fc2": ["output.dense"],
        "norm2": ["output.LayerNorm"],
    }
    for part in ("weight", "bias"):
        ours[f"norm_in.{part}"] = theirs[f"embeddings.LayerNorm.{part}"]
        for index in range(config["num_hidden_layers"]):
            for layer, sources in layers.items():
                pieces = [theirs[f"encoder.layer.{index}.{source}.{part}"] for source in sources]
                ours[f"blocks.{index}.{layer}.{part}"] = torch.cat(pieces)
    return BertSpec(tokens=tokens, block=block, depth=config["num_hidden_layers"]), ours
