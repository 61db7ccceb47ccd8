"""Python packages for real installers, which need no download."""

import zipfile

# A build backend of a few lines, so that no test waits for setuptools to download.
BACKEND = """
import os, pathlib, zipfile

def build(folder, files):
    name = pathlib.Path("NAME").read_text()
    info = f"{name}-1.0.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = ""
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{name}-1.0-py3-none-any.whl"

def build_wheel(folder, *arguments, **options):
    return build(folder, {path.name: path.read_text() for path in pathlib.Path("src").iterdir()})

def build_editable(folder, *arguments, **options):
    return build(folder, {"editable.pth": os.path.abspath("src")})
"""


def write_package(project, folder, name, more=""):
    project.write(f"{folder}/NAME", name)
    project.write(f"{folder}/backend.py", BACKEND)
    project.write(f"{folder}/src/{name}.py", "VALUE = 'first'")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project.write(f"{folder}/pyproject.toml", f'{system}[project]\nname = "{name}"\nversion = "1.0"\n{more}')


def write_wheel(project, name, version, code="", python=">=3"):
    with zipfile.ZipFile(project.root / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: {python}\n"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(f"{info}/RECORD", f"{name}.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return wheel.filename.rpartition("/")[2]
