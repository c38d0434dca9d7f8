"""Tiny checkpoints with random weights, and labelled posts that any of our models can learn."""

import base64
import io
import json
import random

import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

FAKE = ["miracle", "shocking", "secret", "hoax", "aliens", "banned"]
REAL = ["council", "budget", "library", "meeting", "report", "school"]
PLAIN = ["river", "town", "green", "monday", "table", "window", "garden", "street", "winter", "bridge"]
WORDS = ["<pad>", "<unk>", "<s>", "</s>", *FAKE, *REAL, *PLAIN]
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def checkpoint(folder, family):
    text = LAYERS | {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    vision = LAYERS | {"image_size": 32, "patch_size": 16}
    torch.manual_seed(0)
    if family == "siglip":
        config = transformers.SiglipConfig(text_config=text, vision_config=vision)
    elif family == "clip":
        config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16)
    else:
        blocks = {"kernel_sizes": [3], "in_channels": [32], "out_channels": [16], "strides": [1]}
        blocks |= {
            "num_block_repeats": [1],
            "expand_ratios": [1],
            "width_coefficient": 1.0,
            "depth_coefficient": 1.0,
        }
        vision = blocks | {"image_size": 32, "hidden_dim": 16, "initializer_range": 0.4}
        config = transformers.AlignConfig(text_config=text, vision_config=vision, projection_dim=16)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "$A </s>" if family == "siglip" else "<s> $A </s>"
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", 2), ("</s>", 3)]
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
        folder
    )
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    return str(folder)


def picture(fake, draw):
    """Fakes are reddish and the others bluish."""
    strong, weak = draw.randrange(160, 256), draw.randrange(90)
    colour = (strong, draw.randrange(256), weak) if fake else (weak, draw.randrange(256), strong)
    out = io.BytesIO()
    Image.new("RGB", (40, 30), colour).save(out, "PNG")
    return out.getvalue()


def labelled(path, count, seed=0, pictured=0.7, plain=PLAIN):
    draw = random.Random(seed)
    with path.open("w") as file:
        for number in range(count):
            fake = number % 2 == 0
            words = draw.sample(FAKE if fake else REAL, 3) + draw.sample(plain, 4)
            row = {"id": f"{seed}-{number}", "text": " ".join(words), "label": "fake" if fake else "real"}
            if draw.random() < pictured:
                row["images"] = [{"base64": base64.b64encode(picture(fake, draw)).decode()}]
            if number % 3 == 0:
                row["body"] = " ".join(draw.sample(plain, 6) + words) + "."
                row["author"] = {"id": "u", "verified": not fake, "followers": number, "friends": 10}
            file.write(json.dumps(row) + "\n")
    return path
