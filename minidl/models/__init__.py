"""One Transformer, and all that it takes to load, run and save it. Start at transformer.py."""

from minidl.models.config import Config
from minidl.models.loading import load
from minidl.models.tokenizer import Tokenizer, load_tokenizer
from minidl.models.transformer import Transformer

__all__ = ["Config", "Tokenizer", "Transformer", "load", "load_tokenizer"]
