"""A spec to start from, written from a model's signatures."""

import ast
import json

from mobile_runtime.traits import Signature

_EXAMPLES = {
    "Tensor": '"randn:1x3x224x224"',
    "int": "1",
    "float": "1.0",
    "number": "1",
    "bool": "true",
    "str": '"text"',
    "Device": '"cpu"',
}


def starter_spec(signatures: list[Signature]) -> str:
    public = [signature for signature in signatures if not signature.name.startswith("_")]
    lines = ["# The model's methods:", *(f"#   {signature}" for signature in public), "#"]
    lines += [
        "# Save this as samples.toml, put in your own shapes and files, and run:",
        "#   model-bundler add MODEL --spec samples.toml -o OUT.ptl",
        '# A file goes in like this: { file = "cat.jpg", resize = 256, crop = 224 }',
    ]
    for signature in sorted(public, key=lambda signature: signature.name != "forward"):
        lines += ["", "[[sample]]", f"method = {json.dumps(signature.name)}", "inputs = ["]
        for parameter in signature.parameters:
            example = _example(ast.parse(parameter.annotation, mode="eval").body)
            optional = "" if parameter.default is None else "# "
            lines.append(f"    {optional}{example},  # {parameter.name}")
        lines.append("]")
    return "\n".join(lines)


def _example(annotation: ast.expr) -> str:
    if not isinstance(annotation, ast.Subscript):
        return _EXAMPLES.get(ast.unparse(annotation), "[]")
    inner = annotation.slice.elts if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
    examples = list(map(_example, inner))
    match ast.unparse(annotation.value):
        case "Dict":
            return f"{{ {'key' if examples[0].startswith(chr(34)) else 1} = {examples[1]} }}"
        case "List" | "Tuple":
            return f"[{', '.join(examples)}]"
    return examples[0]
