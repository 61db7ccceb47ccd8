import re


def test_doctor_finds_a_real_engine_and_torch(project, engine):
    lines = project.cli("doctor", env=engine.env).stdout
    assert re.search(r"^ok +engine +Docker \d", lines, re.MULTILINE) and re.search(r" torch for CUDA +2\.13\.0", lines)
