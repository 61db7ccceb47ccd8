"""Check a document against the spec's schema, and put what is wrong into plain words."""

import itertools
from collections.abc import Iterable, Iterator

from jsonschema import Draft202012Validator, ValidationError

from gpu_repro.errors import UserError, suggest
from gpu_repro.spec.coerce import coerce, types_of
from gpu_repro.spec.yaml_document import Document
from gpu_repro.util.json_schema import load_schema

MAX_REPORTED, MAX_ERRORS, MAX_ROUNDS = 10, 2000, 6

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
    "maxItems": "may have at most {:,} entries",
    "maxProperties": "may have at most {:,} entries",
    "minLength": "must not be empty",
    "minProperties": "must not be empty",
    "uniqueItems": "lists a value twice",
}


def validate(document: Document) -> None:
    """Raise one error that lists what is wrong, in the order of the file."""
    validator = Draft202012Validator(load_schema("spec"))
    errors = list(itertools.islice(validator.iter_errors(document.data), MAX_ERRORS))
    for _ in range(MAX_ROUNDS):  # what lies under a misspelt key is seen only once that is mended
        if not sum(coerce(document, error) for error in errors):
            break
        errors = list(itertools.islice(validator.iter_errors(document.data), MAX_ERRORS))
    errors.sort(key=lambda error: document.lines.get(tuple(error.absolute_path), 0))
    problems = {str(problem): problem for error in errors[:MAX_REPORTED] for problem in _explain(document, error)}
    if problems:
        *earlier, last = list(problems.values())[:MAX_REPORTED]
        raise UserError("\n".join([*map(str, earlier), last.cause]), last.advice)


def _explain(document: Document, error: ValidationError) -> Iterator[UserError]:
    path, value = tuple(error.absolute_path), error.instance
    schema = error.schema if isinstance(error.schema, dict) else {}
    examples = f"For example: {' or '.join(schema['examples'])}" if "examples" in schema else ""
    if error.validator == "additionalProperties" and isinstance(value, dict):
        for key in [key for key in value if key not in schema["properties"]][:MAX_REPORTED]:
            yield document.error((*path, key), "unknown key.", _advise_on_key(key, schema["properties"]))
    elif error.validator == "required" and isinstance(value, dict):
        for key in schema["required"]:
            if key not in value:
                yield document.error(path, f"'{key}' is missing.", schema["properties"][key]["description"])
    elif error.validator == "enum":
        choices = [str(choice) for choice in schema["enum"]]
        yield document.error(path, f"{_show(value)} is not supported.", suggest(str(value), choices))
    elif error.validator == "type":
        wanted = " or ".join(TYPE_NAMES[name] for name in types_of(error) if name != "null")
        yield document.error(path, f"expected {wanted}, got {_show(value)}.", examples)
    elif error.validator == "pattern":
        yield document.error(path, f"cannot read {_show(value)}.", examples)
    elif str(error.validator) in LIMITS:
        yield document.error(path, LIMITS[str(error.validator)].format(error.validator_value) + ".", examples)
    else:
        yield document.error(path, error.message, examples)


def _advise_on_key(key: str, known: Iterable[str]) -> str:
    if key.isdigit():  # between braces, a comma ends the value: {abs: 0,5} has a key named 5
        return "Write numbers with a decimal point."
    top = load_schema("spec")["properties"]
    homes = ["at the top level"] if key in top else []
    homes += [f"under `{name}`" for name, section in top.items() if key in section.get("properties", ())]
    advice = suggest(key, known)
    return f"{advice} There is a `{key}` {' and '.join(homes)}." if homes else advice


def _show(value: object) -> str:
    if value is None or isinstance(value, dict | list):
        return TYPE_NAMES["null" if value is None else "object" if isinstance(value, dict) else "array"]
    return repr(value[:60] if isinstance(value, str) else value)
