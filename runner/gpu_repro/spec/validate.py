"""Check a document against the spec's schema, and put what is wrong into plain words."""

import itertools
from collections.abc import Iterable, Iterator

from jsonschema import Draft202012Validator, ValidationError

from gpu_repro.errors import UserError, suggest
from gpu_repro.spec.coerce import coerce, expected_types
from gpu_repro.spec.yaml_document import Document
from gpu_repro.util.json_schema import load_schema

MAX_REPORTED = 10
MAX_ERRORS = 2000  # that are collected in one round
MAX_ROUNDS = 6  # of coercion

TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "nothing",
    "number": "a number",
    "object": "a mapping of keys to values",
    "string": "text",
}
LIMIT_MESSAGES = {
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
    """Coerce what has one meaning, then raise one error that lists what is still wrong, in the order of the file."""
    validator = Draft202012Validator(load_schema("spec"))
    errors = list(itertools.islice(validator.iter_errors(document.data), MAX_ERRORS))
    for _ in range(MAX_ROUNDS):  # what lies under a misspelt key is seen only once that is corrected
        corrected = [error for error in errors if coerce(document, error)]
        if not corrected:
            break
        errors = list(itertools.islice(validator.iter_errors(document.data), MAX_ERRORS))
    errors.sort(key=lambda error: document.lines.get(tuple(error.absolute_path), 0))
    problems = {str(problem): problem for error in errors[:MAX_REPORTED] for problem in _explain(document, error)}
    if problems:
        *earlier, last = list(problems.values())[:MAX_REPORTED]
        raise UserError("\n".join([*map(str, earlier), last.cause]), last.advice)


def _explain(document: Document, error: ValidationError) -> Iterator[UserError]:
    """Yield a message for each mistake that one of jsonschema's errors stands for."""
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
        yield document.error(path, f"{_describe(value)} is not supported.", suggest(str(value), choices))
    elif error.validator == "type":
        wanted = " or ".join(TYPE_NAMES[name] for name in expected_types(error) if name != "null")
        yield document.error(path, f"expected {wanted}, got {_describe(value)}.", examples)
    elif error.validator == "pattern":
        yield document.error(path, f"cannot read {_describe(value)}.", examples)
    elif str(error.validator) in LIMIT_MESSAGES:
        yield document.error(path, LIMIT_MESSAGES[str(error.validator)].format(error.validator_value) + ".", examples)
    else:
        yield document.error(path, error.message, examples)


def _advise_on_key(key: str, known: Iterable[str]) -> str:
    """Return advice for an unknown key: a likely spelling, and where else in a spec that key belongs."""
    if key.isdigit():  # between braces, a comma ends the value: {abs: 0,5} has a key named 5
        return "Write numbers with a decimal point."
    top = load_schema("spec")["properties"]
    places = ["at the top level"] if key in top else []
    places += [f"under `{name}`" for name, section in top.items() if key in section.get("properties", ())]
    advice = suggest(key, known)
    return f"{advice} There is a `{key}` {' and '.join(places)}." if places else advice


def _describe(value: object) -> str:
    """Return a value for an error message: a scalar as it is, and a collection by its type."""
    if value is None:
        return TYPE_NAMES["null"]
    if isinstance(value, dict):
        return TYPE_NAMES["object"]
    if isinstance(value, list):
        return TYPE_NAMES["array"]
    return repr(value[:60] if isinstance(value, str) else value)
