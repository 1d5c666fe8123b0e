"""A spec to start from, written from a model's interface."""

import json
from collections.abc import Sequence

from bundler.support.text import printable
from mobile_runtime.formats import ModelInfo, Slot, ValueType, named_tensors
from mobile_runtime.formats.executorch import Tree

_EXAMPLES = {
    "int": "1",
    "float": "1.0",
    "number": "1",
    "bool": "true",
    "str": '"text"',
    "Device": '"cpu"',
}


_FILE_EXAMPLES = {
    True: '{ file = "cat.jpg", resize = 256, crop = 224 }',  # for a model that takes an image
    False: '{ file = "input.npy" }',
}
_IMAGE_CHANNELS = {1, 3, 4}


def starter_spec(model: ModelInfo, suffix: str) -> str:
    public = [signature for name, signature in model.signatures.items() if not name.startswith("_")]
    methods, (guess, is_image) = model.interface.by_name, _guessed_tensor(model)
    if stated := [slot for own in public for slot in methods[own.name].inputs if slot.shape]:
        is_image = any(map(_could_be_image, stated))
    lines = [
        "# The model's methods:",
        *(f"#   {printable(signature)}" for signature in public),
        "#",
    ]
    lines += [
        "# Save this as samples.toml, put in your own shapes and files, and run:",
        f"#   model-bundler add MODEL --spec samples.toml -o OUT{suffix}",
        f"# A file goes in like this: {_FILE_EXAMPLES[is_image]}",
    ]
    if model.interface.language_model:
        lines.append('# For text, add: --prompt "Hello" --tokenizer tokenizer.json')
    # A method without arguments is mostly a constant.
    taking = [signature for signature in public if signature.parameters] or public
    for signature in sorted(taking, key=lambda signature: signature.name != "forward"):
        lines += ["", "[[sample]]", f"method = {json.dumps(signature.name)}", "inputs = ["]
        slots = {slot.name: slot for slot in methods[signature.name].inputs}
        for parameter in signature.parameters:
            slot = slots.get(parameter.name)
            tensor = (
                _template(slot.dtype, slot.shape) if slot and slot.dtype and slot.shape else guess
            )
            example = _example(parameter.type, tensor)
            example = example if parameter.exported is None else _exported(parameter.exported)
            optional = "" if parameter.default is None else "# "
            lines.append(f"    {optional}{example},  # {printable(parameter.name)}")
        lines.append("]")
    return "\n".join(lines)


def _could_be_image(slot: Slot) -> bool:
    shape = slot.shape or []
    channels = {shape[-3], shape[-1]} if len(shape) == 4 else set()
    return not _IMAGE_CHANNELS.isdisjoint(channels) and slot.dtype not in ("int64", "int32", "bool")


def _guessed_tensor(model: ModelInfo) -> tuple[str, bool]:
    """Guess an input from the first weight, as TorchScript states none. True means an image."""
    operators = " ".join(model.container.all_operators())
    tensors = named_tensors([model.container.root, model.container.constants])
    first = next((x.shape for _, x in tensors if len(x.shape) > 1 and "float" in x.dtype), ())
    if "stft" in operators:
        return '"randn:1x16000"', False
    if len(first) == 4 or (not first and "conv2d" in operators):
        channels = first[1] if first else 3
        return f'"randn:1x{channels}x224x224"', channels in _IMAGE_CHANNELS
    if len(first) == 3:
        return f'"randn:1x{first[1]}x16000"', False
    if first and "embedding" in operators:
        return f'"randint:1x8,low=0,high={first[0]}"', False
    return f'"randn:1x{first[-1] if first else 8}"', False


def _template(dtype: str, shape: Sequence[int | None]) -> str:
    sizes = "x".join(str(1 if size is None else size) for size in shape)
    return f'"{"randn" if "float" in dtype else "zeros"}:{sizes},dtype={dtype}"'


def _example(kind: ValueType, tensor: str) -> str:
    if kind.name or not kind.items:
        return tensor if kind.kind == "Tensor" else _EXAMPLES.get(str(kind), "[]")
    examples = [_example(item, tensor) for item in kind.items]
    match kind.kind:
        case "Dict":
            return f"{{ {'key' if examples[0].startswith(chr(34)) else 1} = {examples[1]} }}"
        case "List" | "Tuple":
            return f"[{', '.join(examples)}]"
    return examples[0]


def _exported(tree: Tree) -> str:
    """Write an input with the shapes and dtypes that a .pte states."""
    if isinstance(tree, dict):
        items = (
            f"{json.dumps(str(k), ensure_ascii=False)} = {_exported(v)}" for k, v in tree.items()
        )
        return f"{{ {', '.join(items)} }}"
    if isinstance(tree, tuple | list):
        return f"[{', '.join(map(_exported, tree))}]"
    if tree.type != "Tensor":
        return "{ none = true }" if tree.value is None else str(tree.value).lower()
    return _template(tree.dtype, tree.shape)
