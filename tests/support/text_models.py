"""Tiny, randomly initialized instances of real text encoder classes."""


def write_tiny_clip(directory):
    """Save a CLIP model and its tokenizer in `directory`, and return the path as a string."""
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[]).save_pretrained(
        directory
    )
    dimensions = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    special_token_ids = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    text_config = dimensions | special_token_ids | {"vocab_size": len(tokens)}
    CLIPModel(
        CLIPConfig(text_config=text_config, vision_config=dimensions, projection_dim=8)
    ).save_pretrained(directory)
    return str(directory)
