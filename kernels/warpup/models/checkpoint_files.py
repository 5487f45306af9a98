"""Has `transformers` read a checkpoint, and names the file at fault when that goes wrong."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from warpup.models.settings import check_served

VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "tekken.json")
WEIGHTS = ("model*.safetensors", "*.index.json", "generation_config.json")
TOKENIZER = ("tokenizer*.json", "vocab.json", "special_tokens_map.json", "added_tokens.json")
WHERE = (
    "Give a name on the Hugging Face Hub, or with no network a folder made by "
    "`hf download NAME --local-dir FOLDER`. "
)


def load(name: str, dtype: torch.dtype | str) -> tuple[Any, Any]:
    """`transformers`' model, and its tokenizer, or None for a folder without one."""
    from transformers import AutoConfig, AutoModelForCausalLM

    with _reading("model", name, "config.json", advice=WHERE):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    check_served(config)
    with _reading("weights of", name, *WEIGHTS):
        source, report = AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"`{name}` lacks {len(missing)} weights, such as {missing[0]}.")
    with _reading("tokenizer of", name, *TOKENIZER):
        return source, _tokenizer(name)


def _tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception:
        if _files(name, VOCABULARIES):
            raise
        return None
    # Without its files, some tokenizers still load, knowing nothing but their special tokens.
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None


@contextmanager
def _reading(part: str, name: str, *patterns: str, advice: str = "") -> Iterator[None]:
    """The files are checked even if all seems well, as `transformers` skips some damaged ones."""
    failure = None
    try:
        yield
    except Exception as error:  # the readers raise many kinds, `Exception` itself among them
        failure = error
    for path in _files(name, patterns):
        _check_whole(path)
    if failure:
        said = " ".join(str(failure).split())[:300] or type(failure).__name__
        raise ValueError(
            f"Could not load the {part} `{name}`. {advice}transformers said: {said}"
        ) from failure


def _files(name: str, patterns: tuple[str, ...]) -> list[Path]:
    """In a folder, or in the local copy of a model on the Hub."""
    folder = Path(name)
    if not folder.is_dir():
        try:
            config = try_to_load_from_cache(name, "config.json")
        except ValueError:  # not a name that the Hub allows
            return []
        if not isinstance(config, str):
            return []
        folder = Path(config).parent
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def _check_whole(path: Path) -> None:
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        else:
            safe_open(path, "pt")
    except (ValueError, SafetensorError) as error:
        with path.open("rb") as file:
            pointer = file.read(40).startswith(b"version https://git-lfs")
        fault = "is only a Git LFS pointer" if pointer else f"is damaged or cut short ({error})"
        raise ValueError(f"{path} {fault}. Download it again.") from None
