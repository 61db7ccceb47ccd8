"""What `init` guesses about a project."""

import pytest

from gpu_repro.cli.init.detect import guess_project
from gpu_repro.cli.init.write_files import init_project
from gpu_repro.spec.load import Overrides, load_spec
from rig import commit_all


@pytest.mark.parametrize("option", ["--seed", "-seed", "--manualSeed", "--random_seed", "--randomseed", "--rng-seed"])
def test_the_seed_option_is_found_however_it_is_spelt(project, option):
    project.write("train.py", f"parser.add_argument('--data-seed')\nparser.add_argument('{option}')")
    assert guess_project(project.root).seed_option == option


def test_an_output_folder_that_the_script_requires_is_filled_in_and_other_required_options_are_named(project):
    options = ["'--seed', required=True", "'-o', '--output_dir', required=True", "'--data', required=True", "'--lr'"]
    project.write("train.py", "\n".join(f"parser.add_argument({option})" for option in options))
    assert "also needs --data: give" in project.cli("init").stdout
    assert "train.py --seed 1 --output_dir '{out}'" in project.cli("plan").stdout


@pytest.mark.parametrize(
    ("files", "script"),
    [
        ({"mnist.py": "", "setup.py": ""}, "mnist.py"),
        ({"run.py": "if __name__ == '__main__': go()", "model.py": ""}, "run.py"),
        ({"a.py": "", "b.py": ""}, None),
    ],
)
def test_a_lone_script_is_taken_whatever_it_holds(project, files, script):
    for name, text in files.items():
        project.write(name, text)
    assert guess_project(project.root).script == script


@pytest.mark.parametrize(
    ("body", "config", "args"),
    [
        ("go(cfg)", "seed: 1", ("seed={seed}",)),
        ("go(cfg.run.seed)", "", ("run.seed={seed}",)),
        ("go(cfg)", "lr: 1", ()),
    ],
)
def test_a_hydra_script_gets_its_seed_as_an_override(project, body, config, args):
    project.write("train.py", f"@hydra.main(config_path='conf', config_name='base')\ndef main(cfg): {body}")
    project.write("conf/base.yaml", config)
    list(init_project(project.root))
    assert load_spec(project.root, Overrides()).command.words == ("train.py", *args)


TRAINING = '"""Training."""\nlog = get_logger()\ndef train(cfg):\n    loss.backward()\n'
STARTS_IT = "from {} import train\nif __name__ == '__main__':\n    train(1)\n"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"nmt/training.py": TRAINING, "nmt/__main__.py": STARTS_IT.format("nmt.training")}, "python -m nmt"),
        (
            {"training.py": TRAINING, "a.py": STARTS_IT.format("training"), "main.py": "import training\ngo()"},
            "main.py",
        ),
        ({"training.py": f"{TRAINING}train(1)", "main.py": STARTS_IT.format("training")}, "training.py"),
        ({"training.py": TRAINING, "tools.py": "import training"}, "training.py"),
    ],
)
def test_a_file_that_only_defines_the_training_gives_way_to_the_script_that_imports_it(project, files, words):
    for name, text in files.items():
        project.write(name, text)
    list(init_project(project.root))
    assert load_spec(project.root, Overrides()).command.words == tuple(words.split())


@pytest.mark.parametrize(("ignored", "is_named"), [("data/", True), ("*.png", True), ("__pycache__/", False)])
def test_data_that_ci_will_not_have_is_named(project, ignored, is_named):
    for name in ("train.py", "data/images/1.png", "data/load.py", "data/__pycache__/load.pyc"):
        project.write(name, "")
    project.write(".gitignore", ignored)
    commit_all(project.root)
    assert ("git ignores files in data" in " ".join(init_project(project.root))) == is_named
