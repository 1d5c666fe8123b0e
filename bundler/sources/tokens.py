"""Turns text into token ids and back, with the tokenizer.json of a Hugging Face model."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from bundler.sources.options import Positive, TensorOptions, validated
from bundler.sources.text import naming, read_json_object, read_text
from inflaters.dtypes import Array
from inflaters.errors import CheckError, FormatError, InvalidValueError
from mobile_runtime.support import Limits, PathLike

_USUAL_PADDING = ("[PAD]", "<pad>", "<|endoftext|>")


class TokenOptions(TensorOptions, kw_only=True):
    text: str
    pair: str | None = None  # a second text, as for a reranker
    key: Literal["input_ids", "attention_mask", "token_type_ids"] = "input_ids"
    length: Positive | None = None


class _Ids(msgspec.Struct):
    bos_token_id: int | list[int] | None = None
    eos_token_id: int | list[int] | None = None


class _AddedToken(msgspec.Struct):
    id: int


class _Definition(msgspec.Struct):
    added_tokens: list[_AddedToken] = []


class Tokenizer:
    """A tokenizer.json, with the chat template and the end tokens from the files beside it."""

    def __init__(self, path: PathLike) -> None:
        path = Path(path).expanduser()
        self._path = path / "tokenizer.json" if path.is_dir() else path
        self._definition = read_text(self._path)
        with naming(self._path):
            self._loaded = _Loaded(self._definition)
            self._ready = self._loaded.ready(keep_truncation=False)

    def encode(self, text: str, chat: bool = False) -> list[int]:
        """Return the token ids. With `chat`, `text` is first wrapped as the user's turn."""
        if chat:
            from bundler.sources.chat import render_chat  # Jinja is slow to import

            template, source = self._chat_template()
            text = render_chat(template, text, self._special_tokens, str(source))
        with naming(self._path):
            return list(_encoded(self._ready, text, add_special_tokens=not chat).ids)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text. Special tokens are spelled out, and unknown ids are left out."""
        known = [int(i) for i in ids if self._word(int(i))]
        with naming(self._path), _library_errors("It cannot decode", "Download it again."):
            return str(self._ready.decode(known, skip_special_tokens=False))

    @functools.cached_property
    def end_tokens(self) -> tuple[int, ...]:
        """The ids at which generation stops. It is empty if no file beside this one names any."""
        return next(self._named_ids("eos_token"), ())

    def check_stated(self, model: str, starts: Sequence[int], ends: Sequence[int]) -> None:
        """Raise if the model's start and end tokens differ from this tokenizer's."""
        added = {x.id for x in msgspec.json.decode(self._definition, type=_Definition).added_tokens}
        for role, key, stated in (("start", "bos_token", starts), ("end", "eos_token", ends)):
            own = list(dict.fromkeys(itertools.chain(*self._named_ids(key))))
            # A chat model may end at further special tokens. Without a start token, any will do.
            named = own if role == "end" or key in self._special_tokens else []
            strange = any(
                x not in own and (x not in added if added else self._word(x) is None)
                for x in stated
            )
            if strange or (stated and named and not {*stated} & {*named}):
                has = f"has {self._shown(own)}" if own else "has no such special token"
                raise CheckError(
                    f"{model} states the {role} token {self._shown(stated)}, but {self._path} "
                    f"{has}. Name the tokenizer that came with the model, or export it with the "
                    f"right {'get_bos_id' if role == 'start' else 'get_eos_ids'} (in export_llm, "
                    "base.metadata)."
                )

    def _shown(self, ids: Iterable[int]) -> str:
        words = ((number, self._word(number)) for number in ids)
        return " and ".join(
            f"{n} ({'not in the vocabulary' if x is None else repr(x)})" for n, x in words
        )

    def _word(self, number: int) -> str | None:
        return self._ready.id_to_token(number) if 0 <= number < 2**32 else None

    def _named_ids(self, key: str) -> Iterator[tuple[int, ...]]:
        """Yield the bos_token or eos_token of each file beside this one, the best source first."""
        for name in ("generation_config.json", "config.json"):
            given = {f"{key}_id": self._beside(name).get(f"{key}_id")}
            with naming(self._path.with_name(name)):
                ids = getattr(validated(given, _Ids, "a model"), f"{key}_id")
            if ids is not None and ids != []:
                yield tuple(ids) if isinstance(ids, list) else (ids,)
        token = self._special_tokens.get(key)
        if token is not None and (found := self._ready.token_to_id(token)) is not None:
            yield (found,)

    @functools.cached_property
    def _special_tokens(self) -> dict[str, str]:
        given = self._beside("special_tokens_map.json") | self._beside("tokenizer_config.json")
        tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in given.items()
            if name.endswith("_token")
        }
        return {name: token for name, token in tokens.items() if isinstance(token, str)}

    def _chat_template(self) -> tuple[str, Path]:
        own_file = self._path.with_name("chat_template.jinja")
        if own_file.is_file():
            return read_text(own_file), own_file
        template = self._beside("tokenizer_config.json").get("chat_template")
        if isinstance(template, list):  # several, by name
            defaults = (x for x in template if isinstance(x, dict) and x.get("name") == "default")
            template = next(defaults, {}).get("template")
        if not isinstance(template, str):
            raise InvalidValueError(
                f"{self._path} has no chat template beside it. Put the model's "
                "tokenizer_config.json or chat_template.jinja in the same folder."
            )
        return template, self._path.with_name("tokenizer_config.json")

    def _beside(self, name: str) -> dict[str, Any]:
        path = self._path.with_name(name)
        return read_json_object(path) if path.is_file() else {}


def tokenize(definition: str, options: TokenOptions) -> Array:
    """Return a batch of one text, or of one pair."""
    loaded, length = _Loaded(definition), options.length or 0
    Limits.current().check("sample_bytes", length * np.int64().itemsize, "That length")
    ready = loaded.ready(options.length)
    field = {"input_ids": "ids", "token_type_ids": "type_ids"}.get(options.key, options.key)
    texts = [text for text in (options.text, options.pair) if text is not None]
    values = np.array(getattr(_encoded(ready, *texts), field), np.int64)
    pad_id = loaded.pad_id
    if pad_id is None:
        pad_id = next((i for i in map(ready.token_to_id, _USUAL_PADDING) if i is not None), 0)
    missing = max(length - len(values), 0)
    widths = (missing, 0) if loaded.pads_left else (0, missing)
    return np.pad(values, widths, constant_values=pad_id if field == "ids" else 0)[None]


class _Loaded:
    """One interface to the tokenizers library before and after its changes in 1.0."""

    def __init__(self, definition: str) -> None:
        try:
            import tokenizers
        except ImportError:
            raise InvalidValueError(
                "A tokenizer needs model-bundler's extra `text`: in its folder, run "
                "`pip install '.[text]'`."
            ) from None
        with _library_errors(
            "It is not a tokenizer.json", "Name the one that came with the model."
        ):
            self._own: Any = tokenizers.Tokenizer.from_str(definition)
        self._compiles = hasattr(self._own, "compile")
        padding: Any = self._own.padding
        if padding and self._compiles:
            padding = {"pad_id": padding.pad_id, "direction": padding.direction}
        self.pad_id: int | None = padding["pad_id"] if padding else None
        self.pads_left = bool(padding) and padding["direction"] == "left"

    def ready(self, length: int | None = None, *, keep_truncation: bool = True) -> Any:
        """Return a tokenizer that never pads, and truncates at `length`."""
        import tokenizers

        own = self._own
        with _library_errors("Its settings cannot be used", "Check it, and any length=."):
            if self._compiles:
                own.padding = None
                if length or not keep_truncation:
                    own.truncation = tokenizers.Truncation(length) if length else None
                return own.compile()
            own.no_padding()
            if length:
                own.enable_truncation(length)
            elif not keep_truncation:
                own.no_truncation()
            return own


def _encoded(ready: Any, *texts: str, add_special_tokens: bool = True) -> Any:
    with _library_errors(
        "It cannot encode that text", "Check the text, and that the file is complete."
    ):
        return ready.encode(*texts, add_special_tokens=add_special_tokens)


@contextlib.contextmanager
def _library_errors(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # the library raises a bare Exception, or a Rust panic
        raise FormatError(f"{problem} ({error}). {remedy}") from error
