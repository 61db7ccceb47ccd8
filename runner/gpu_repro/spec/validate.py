"""Check a document against the spec's schema, and put what is wrong into plain words."""

from collections.abc import Iterator

from jsonschema import Draft202012Validator, ValidationError

from gpu_repro.errors import UserError, suggest
from gpu_repro.schema import load_schema
from gpu_repro.spec.document import Document, number

MAX_REPORTED = 10

TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "nothing",
    "number": "a number",
    "object": "a mapping of keys to values",
    "string": "text",
}
LIMITS = {
    "minimum": "must be at least {}",
    "exclusiveMinimum": "must be more than {}",
    "maximum": "must be at most {}",
    "minItems": "must not be empty",
    "minLength": "must not be empty",
    "minProperties": "must not be empty",
    "uniqueItems": "lists a value twice",
}


def validate(document: Document) -> None:
    """Raise one error that lists what is wrong, in the order of the file."""
    validator = Draft202012Validator(load_schema("spec"))
    for error in list(validator.iter_errors(document.data)):
        _forgive(document, error)
    errors = sorted(
        validator.iter_errors(document.data), key=lambda error: document.lines.get(tuple(error.absolute_path), 0)
    )
    problems = {str(problem): problem for error in errors for problem in _explain(document, error)}
    if problems:
        *earlier, last = list(problems.values())[:MAX_REPORTED]
        raise UserError("\n".join([*map(str, earlier), last.cause]), last.advice)


def _forgive(document: Document, error: ValidationError) -> None:
    """Mend what has only one meaning: a quoted number, another letter case, a section left empty."""
    path, value = tuple(error.absolute_path), error.instance
    if not path or document.value(path) is not value or not isinstance(error.schema, dict):
        return
    parent, types = document.value(path[:-1]), _types(error)
    parsed = number(value.strip()) if isinstance(value, str) else None
    if parsed is not None and ({"number", "integer"} & set(types) or parsed in error.schema.get("enum", ())):
        parent[path[-1]] = parsed
    elif isinstance(value, str) and value.lower().replace("_", "-") in error.schema.get("enum", ()):
        parent[path[-1]] = value.lower().replace("_", "-")
    elif value is None and len(path) == 1 and "null" not in types:
        del parent[path[-1]]
        document.typed.pop(path, None)


def _types(error: ValidationError) -> list[str]:
    types = error.schema.get("type", []) if isinstance(error.schema, dict) else []
    return [types] if isinstance(types, str) else list(types)


def _explain(document: Document, error: ValidationError) -> Iterator[UserError]:
    path, value = tuple(error.absolute_path), error.instance
    schema = error.schema if isinstance(error.schema, dict) else {}
    examples = f"For example: {' or '.join(schema['examples'])}" if "examples" in schema else ""
    if error.validator == "additionalProperties" and isinstance(value, dict):
        for key in value:
            if key not in schema["properties"]:
                yield document.error((*path, key), "unknown key.", suggest(key, schema["properties"]))
    elif error.validator == "required" and isinstance(value, dict):
        for key in schema["required"]:
            if key not in value:
                yield document.error(path, f"'{key}' is missing.", schema["properties"][key]["description"])
    elif error.validator == "enum":
        choices = [str(choice) for choice in schema["enum"]]
        yield document.error(path, f"{_show(value)} is not supported.", suggest(str(value), choices))
    elif error.validator == "type":
        wanted = " or ".join(TYPE_NAMES[name] for name in _types(error) if name != "null")
        yield document.error(path, f"expected {wanted}, got {_show(value)}.", examples)
    elif error.validator == "pattern":
        yield document.error(path, f"cannot read {_show(value)}.", examples)
    elif str(error.validator) in LIMITS:
        yield document.error(path, LIMITS[str(error.validator)].format(error.validator_value) + ".", examples)
    else:
        yield document.error(path, error.message, examples)


def _show(value: object) -> str:
    if value is None or isinstance(value, dict | list):
        return TYPE_NAMES["null" if value is None else "object" if isinstance(value, dict) else "array"]
    return repr(value[:60] if isinstance(value, str) else value)
