"""Download SmolVLM-256M-Instruct (Apache-2.0, by Hugging Face) and write it as two GGUF files."""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from live_model import save, write_shape, write_tokenizer, write_weights
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
# What its configuration leaves to the defaults of the library that it was made with.
TEXT_DEFAULTS = {"bos_token_id": 1}
VISION_DEFAULTS = {"num_hidden_layers": 12, "intermediate_size": 3072, "layer_norm_eps": 1e-6}


def write_language_model(destination, config, tokenizer, weights):
    added = {one["content"]: one["id"] for one in tokenizer["added_tokens"]}
    merges = [
        one if isinstance(one, str) else " ".join(one) for one in tokenizer["model"]["merges"]
    ]
    tokenizer["model"] |= {"vocab": tokenizer["model"]["vocab"] | added, "merges": merges}
    text = TEXT_DEFAULTS | config["text_config"] | {"eos_token_id": added["<end_of_utterance>"]}
    writer = gguf.GGUFWriter(destination, "llama")
    write_shape(writer, text)
    write_tokenizer(writer, tokenizer)
    write_weights(writer, text, {name.replace("text_model.", ""): one for name, one in weights})
    save(writer)


def write_image_encoder(destination, config, weights):
    vision = VISION_DEFAULTS | config["vision_config"]
    writer = gguf.GGUFWriter(destination, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    # One tile, where the model's own setting would make sixteen: enough for a plain picture.
    writer.add_vision_preproc_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, tensor in weights:
        writer.add_tensor(names.get_name(name, [".weight", ".bias"]), tensor.astype("float32"))
    save(writer)


def main(language_model, image_encoder):
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=files))
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in files[:2])
    weights = load_file(folder / "model.safetensors").items()
    sight = ("model.vision_model.", "model.connector.")
    write_image_encoder(image_encoder, config, [one for one in weights if one[0].startswith(sight)])
    speech = [one for one in weights if not one[0].startswith(sight)]
    write_language_model(language_model, config, tokenizer, speech)


if __name__ == "__main__":
    main(*sys.argv[1:])
