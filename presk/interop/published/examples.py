"""The inputs on which a module of transformers or timm is traced, and their lengths that vary."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from presk.diag import Code, PreskError

# Lengths that differ from each other and from the usual sizes of a model.
_LENGTHS = {"B": 2, "N": 3, "T": 7, "S": 5}
_BATCHES = ("B", "N")
_SIDE, _SAMPLES, _FRAMES = 224, 16_000, 200
_CONTEXTS = ("max_position_embeddings", "max_target_positions", "n_positions", "max_seq_len")


@dataclass
class Example:
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    # For each tensor, the names of its leading lengths.
    lengths: dict[str, Sequence[str]] = field(default_factory=dict)
    # The longest text.
    context: int | None = None
    # The vocabulary, if the module scores the next token of a text.
    vocabulary: int | None = None

    def dynamic_shapes(self) -> Iterator[tuple[Sequence[str], dict[str, Any] | None]]:
        """The lengths that stay fixed and the request that frees the rest, the boldest first."""
        names = list(dict.fromkeys(x for own in self.lengths.values() for x in own))
        texts = [x for x in names if x not in _BATCHES]
        for fixed in dict.fromkeys([(), (*texts,), (*names,)]):
            dims = {
                name: torch.export.Dim(name, max=None if name in _BATCHES else self.context)
                for name in names
                if name not in fixed
            }
            shapes = {
                name: {d: dims[x] for d, x in enumerate(own) if x in dims}
                for name, own in self.lengths.items()
            }
            yield [f"{name} = {_LENGTHS[name]}" for name in fixed], shapes if dims else None

    def add(self, name: str, lengths: str, *rest: int, below: int | None = None) -> torch.Tensor:
        shape = (*(_LENGTHS[x] for x in lengths), *rest)
        draws = torch.Generator().manual_seed(len(self.tensors))
        if below is None:
            self.tensors[name] = torch.randn(shape, generator=draws)
        else:
            self.tensors[name] = torch.randint(below, shape, generator=draws)
        self.lengths[name] = lengths
        return self.tensors[name]


def example_of(module: Any, preprocessor: Mapping[str, Any]) -> Example:
    """`preprocessor` has the settings that say how large an image is."""
    example = Example()
    parameters = inspect.signature(module.forward).parameters
    takes = list(parameters)
    if hasattr(module, "pretrained_cfg"):
        example.add(takes[0], "B", *module.pretrained_cfg["input_size"])
    else:
        _add_inputs(example, module, takes, preprocessor)
    dtype = next(module.parameters()).dtype
    tensors = example.tensors
    example.tensors = {
        name: tensors[name].to(dtype) if tensors[name].is_floating_point() else tensors[name]
        for name in takes
        if name in tensors
    }
    named = (x for x in parameters.values() if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD))
    unknown = [x.name for x in named if x.default is x.empty and x.name not in tensors]
    if unknown or not example.tensors:
        message = (
            f"Presk cannot tell what `{type(module).__name__}` takes as `{(unknown or takes)[0]}`"
        )
        raise PreskError(Code.E9006, message, help="give `presk.from_torch` an example")
    return example


def _add_inputs(
    example: Example, module: Any, takes: Sequence[str], preprocessor: Mapping[str, Any]
) -> None:
    config, main = module.config, module.main_input_name
    main = main if main in takes else takes[0]
    text = config.get_text_config(decoder=True)
    has_decoder = "decoder_input_ids" in takes and config.is_encoder_decoder
    continues = module.can_generate() and not has_decoder and main == "input_ids"
    vocabulary = getattr(text, "vocab_size", None)
    limits = (getattr(text, name, None) for name in _CONTEXTS)
    example.context = next((n for n in limits if isinstance(n, int) and n > _LENGTHS["T"]), None)
    if continues and vocabulary:
        example.add("input_ids", "BT", below=vocabulary)
        example.vocabulary = vocabulary
        return
    if "input_ids" in takes and vocabulary and (main == "input_ids" or not has_decoder):
        words = getattr(config.get_text_config(encoder=True), "vocab_size", vocabulary)
        ids = example.add("input_ids", "BT", below=words)
        # Some models read their result at the token that ends a text.
        if isinstance(end := getattr(text, "eos_token_id", None), int) and 0 <= end < words:
            ids[ids == end], ids[:, -2] = (end + 1) % words, end
        example.add("attention_mask", "BT", below=1).fill_(1)[0, -1] = 0
        if getattr(text, "type_vocab_size", 0) > 1:
            example.add("token_type_ids", "BT", below=text.type_vocab_size)
    # A model with a tower for texts and one for images compares any numbers of both.
    batch = "N" if "return_loss" in takes and example.tensors else "B"
    # Images that stand for marked tokens of the text are optional, and of no fixed number.
    sees = hasattr(config, "vision_config") and getattr(config, "image_token_id", None) is None
    if "pixel_values" in takes and (main == "pixel_values" or sees):
        example.add("pixel_values", batch, *_image_shape(config, preprocessor))
    if main == "input_values":
        example.add(main, "B", *_sound_shape(config, takes))
    if main == "input_features":
        example.add(main, "B", *_spectrum_shape(config))
    if has_decoder and vocabulary:
        example.add("decoder_input_ids", "BS", below=vocabulary)
        example.vocabulary = vocabulary if module.can_generate() else None


def _image_shape(config: Any, preprocessor: Mapping[str, Any]) -> list[int]:
    own = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    stated = preprocessor.get("crop_size") if preprocessor.get("do_center_crop", True) else None
    size = stated or getattr(own, "image_size", None) or preprocessor.get("size") or _SIDE
    if isinstance(size, Mapping):
        size = [size.get(x) or size.get("shortest_edge", _SIDE) for x in ("height", "width")]
    frames = [own.num_frames] if getattr(own, "num_frames", None) else []
    sides = [size, size] if isinstance(size, int) else size[-2:]
    return [*frames, getattr(own, "num_channels", 3), *sides]


def _sound_shape(config: Any, takes: Sequence[str]) -> list[int]:
    if hasattr(config, "num_mel_bins"):
        return [getattr(config, "max_length", _FRAMES), config.num_mel_bins]
    # A codec, which also takes its own codes, has an axis for the channels.
    return [getattr(config, "audio_channels", 1)] * ("audio_codes" in takes) + [_SAMPLES]


def _spectrum_shape(config: Any) -> list[int]:
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        # Whisper's encoder halves a fixed number of frames.
        return [config.num_mel_bins, 2 * config.max_source_positions]
    names = ("input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins")
    owners = (config, getattr(config, "encoder_config", None))
    return [_FRAMES, next((getattr(x, n) for x in owners for n in names if hasattr(x, n)), 80)]
