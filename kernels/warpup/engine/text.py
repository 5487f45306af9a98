"""Turns tokens into text as they arrive."""

from itertools import takewhile
from typing import Any

from tokenizers.decoders import DecodeStream


class Text:
    """What follows a prompt. A token's text depends on those before it: a character may take
    several, and some tokenizers drop a text's first space."""

    def __init__(self, tokenizer: Any, prompt: list[int]) -> None:
        self.tokens: list[int] = []
        self.settled = ""  # which no later token will change
        self._tokenizer = tokenizer.backend_tokenizer
        self._stream = DecodeStream(skip_special_tokens=True)
        self._held: list[int] = []  # tokens whose text the stream has not given yet
        # If the prompt ends inside a character, the stream holds it, and it leads the first piece.
        whole = self._stream.step(self._tokenizer, prompt) is not None
        self._echo = "" if whole else self._tokenizer.decode(prompt)

    def append(self, token: int) -> None:
        self.tokens.append(token)
        self._held.append(token)
        try:
            piece = self._stream.step(self._tokenizer, token)
        except Exception:  # which is all that `tokenizers` raises
            # With byte fallback, a stray byte spoils the bytes before it, which are already out.
            self._stream = DecodeStream(skip_special_tokens=True)
            piece = self._stream.step(self._tokenizer, self._held)
        if piece is not None:
            echoed = takewhile(
                lambda pair: pair[0] == pair[1], zip(self._echo, piece, strict=False)
            )
            self.settled += piece[len([*echoed]) :]
            self._held, self._echo = [], ""

    @property
    def final(self) -> str:
        """The text if it ends here, where a character that was begun becomes U+FFFD."""
        return self.settled + str(self._tokenizer.decode(self._held))
