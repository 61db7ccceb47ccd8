"""What `init` guesses about a project."""

import pytest

from gpu_repro.cli.init.detect import guess_project


@pytest.mark.parametrize("option", ["--seed", "-seed", "--manualSeed", "--random_seed", "--randomseed", "--rng-seed"])
def test_the_seed_option_is_found_however_it_is_spelt(project, option):
    project.write("train.py", f"parser.add_argument('--data-seed')\nparser.add_argument('{option}')")
    assert guess_project(project.root).seed_option == option


def test_an_output_folder_that_the_script_requires_is_filled_in_and_other_required_options_are_named(project):
    options = ["'--seed', required=True", "'-o', '--output_dir', required=True", "'--data', required=True", "'--lr'"]
    project.write("train.py", "\n".join(f"parser.add_argument({option})" for option in options))
    assert "also needs --data: give" in project.cli("init").stdout
    assert "train.py --seed 1 --output_dir '{out}'" in project.cli("plan").stdout
