"""Write a Hugging Face model of the llama or smollm3 architecture as a GGUF file, in q8_0."""

import json
import math
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from patternbench.errors import InputError, read_text

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
Q8_0, F32 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32
# Part of the regular expression with which Llama 3 and its successors split text.
LLAMA3_DIGITS = r"\\p{N}{1,3}"


def check_convertible(config: dict[str, Any]) -> None:
    """Raise InputError, naming the cause, for a model that `write_gguf` cannot write."""
    if (architecture := config.get("model_type")) not in ARCHITECTURES:
        raise InputError(
            f"its architecture is {architecture}, and only {' and '.join(ARCHITECTURES)} "
            "can be converted"
        )
    if (kind := _rope(config).get("rope_type", "default")) not in ("default", "llama3"):
        raise InputError(f"its rope scaling, {kind}, cannot be converted")


def write_gguf(folder: Path, out: Path) -> None:
    """Convert the download in `folder`, with one tensor in memory at a time."""
    config = json.loads(read_text(folder / "config.json"))
    check_convertible(config)
    writer = gguf.GGUFWriter(out, config["model_type"])
    _add_sizes(writer, config)
    _add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(
        ARCHITECTURES[config["model_type"]], config["num_hidden_layers"]
    )
    tensors: dict[str, LocalTensor] = {}
    for file in sorted(folder.glob("model*.safetensors")):
        for name, tensor in SafetensorsLocal(file).tensors.items():
            if name.endswith("rotary_emb.inv_freq"):
                continue
            known = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if known is None or tensor.dtype not in ("BF16", "F16", "F32"):
                raise InputError(f"its tensor {name} ({tensor.dtype}) cannot be converted")
            tensors[known] = tensor
    for name, tensor in tensors.items():
        kind = _stored_as(tensor.shape)
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), kind)
    factors = _rope_factors(config)
    if factors is not None:
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)

    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            values = _permuted(name, _read(tensor), _head_size(config))
            writer.write_tensor_data(gguf.quantize(values, _stored_as(tensor.shape)))
        if factors is not None:
            writer.write_tensor_data(factors)
    finally:
        writer.close()


def _add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    heads, head_size = config["num_attention_heads"], _head_size(config)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(_rope(config)["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads(read_text(folder / "tokenizer.json"))
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    types = [gguf.TokenType.UNUSED] * len(tokens)
    # Llama 2 and its successors have a SentencePiece vocabulary, with a token for each byte.
    pieces = tokenizer["model"].get("byte_fallback", False)
    for text, number in tokenizer["model"]["vocab"].items():
        is_byte = pieces and re.fullmatch(r"<0x\w\w>", text)
        tokens[number], types[number] = (
            text,
            gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL,
        )
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = added["content"]
        types[added["id"]] = (
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        )
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    if pieces:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(number) for number in range(len(tokens))])
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_pre_tokenizer(json.dumps(tokenizer["pre_tokenizer"]), config))
    special = gguf.SpecialVocab(folder, load_merges=not pieces)
    if not pieces:
        special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer(rules: str, config: dict[str, Any]) -> str:
    """Return llama.cpp's name for the rules that split text before it is tokenized."""
    if LLAMA3_DIGITS in rules:
        return "smaug-bpe" if config["model_type"] == "smollm3" else "llama-bpe"
    if "ByteLevel" in rules and "Split" not in rules:
        return "smollm" if "Digits" in rules else "gpt-2"
    raise InputError("its tokenizer splits text in a way that cannot be converted")


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    usual = {"rope_theta": config.get("rope_theta", 1e4), "rope_type": given.get("type", "default")}
    return usual | given


def _rope_factors(config: dict[str, Any]) -> NDArray[np.float32] | None:
    """Return what Llama 3 divides each rotary frequency by, to reach its long context."""
    rope, size = _rope(config), _head_size(config)
    if rope["rope_type"] != "llama3":
        return None
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip(
        (rope["original_max_position_embeddings"] / wavelengths - low) / (high - low), 0, 1
    )
    return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), dtype=np.float32)


def _stored_as(shape: tuple[int, ...]) -> gguf.GGMLQuantizationType:
    block, _ = gguf.GGML_QUANT_SIZES[Q8_0]
    return Q8_0 if len(shape) == 2 and shape[1] % block == 0 else F32


def _read(tensor: LocalTensor) -> NDArray[np.float32]:
    raw = np.asarray(tensor.mmap_bytes()).reshape(*tensor.shape[:-1], -1)
    return np.asarray(gguf.dequantize(raw, gguf.GGMLQuantizationType[tensor.dtype]))


def _permuted(name: str, values: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Interleave the halves of each query and key head, as llama.cpp's rotation expects."""
    if not re.search(r"\.attn_[qk]\.", name):
        return values
    halves = values.reshape(-1, 2, head_size // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)
