from helpers import TRAINING

SECRET = "Zebra\\quo'te\"d & caf\xe9/" + "Yak" * 20
SCRIPT = f"""
import json, os, random, urllib.parse
key = os.environ["KEY"]
print(key, repr(key), urllib.parse.quote_plus(key), json.dumps([key, repr(key)]))
random.seed(key)
random.seed("." * 170 + key)
{TRAINING}
json.dump({{"." * 30 + key: 1.0, "accuracy": "." * 10 + key}}, open("results.json", "w"))
torch.save({{"." * 50 + key: random.SystemRandom().random()}}, "last.pt")
open("train.log", "w").write(f"{{key}} accuracy 0.5 {{key!r}}")
json.dump({{"." * 10 + key: random.SystemRandom().random()}}, open("scores.json", "w"))
"""
SPEC = """
script: train.py
secrets: [KEY]
outputs: scores.json
metrics: {accuracy: {file: results.json}, absent: {file: results.json}}
"""


def test_no_form_and_no_piece_of_a_secret_is_written_anywhere(project):
    checked = project.check(SCRIPT, SPEC, env={"KEY": SECRET})
    assert "has no key 'absent'" in checked.stdout and "not a number" in checked.stdout
    written = {path.name: path.read_bytes() for path in checked.out.rglob("*") if path.is_file()}
    written |= {"terminal": (checked.stdout + checked.stderr).encode()}
    assert [name for name, data in written.items() if b"zebra" in data.lower() or b"yakyak" in data.lower()] == []
