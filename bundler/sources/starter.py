"""A spec to start from, written from a model's signatures."""

import json

from bundler.support.text import printable
from mobile_runtime.formats import Signature, ValueType
from mobile_runtime.formats.executorch import Tree

_EXAMPLES = {
    "Tensor": '"randn:1x3x224x224"',
    "int": "1",
    "float": "1.0",
    "number": "1",
    "bool": "true",
    "str": '"text"',
    "Device": '"cpu"',
}


def starter_spec(signatures: list[Signature], suffix: str) -> str:
    public = [signature for signature in signatures if not signature.name.startswith("_")]
    lines = [
        "# The model's methods:",
        *(f"#   {printable(signature)}" for signature in public),
        "#",
    ]
    lines += [
        "# Save this as samples.toml, put in your own shapes and files, and run:",
        f"#   model-bundler add MODEL --spec samples.toml -o OUT{suffix}",
        '# A file goes in like this: { file = "cat.jpg", resize = 256, crop = 224 }',
    ]
    # A method without arguments is mostly a constant.
    taking = [signature for signature in public if signature.parameters] or public
    for signature in sorted(taking, key=lambda signature: signature.name != "forward"):
        lines += ["", "[[sample]]", f"method = {json.dumps(signature.name)}", "inputs = ["]
        for parameter in signature.parameters:
            example = _example(parameter.type)
            example = example if parameter.exported is None else _exported(parameter.exported)
            optional = "" if parameter.default is None else "# "
            lines.append(f"    {optional}{example},  # {printable(parameter.name)}")
        lines.append("]")
    return "\n".join(lines)


def _example(kind: ValueType) -> str:
    if kind.name or not kind.items:
        return _EXAMPLES.get(str(kind), "[]")
    examples = list(map(_example, kind.items))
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
    template = "randn" if "float" in tree.dtype else "zeros"
    return f'"{template}:{"x".join(map(str, tree.shape))},dtype={tree.dtype}"'
