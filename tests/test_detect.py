"""What `init` guesses about a project."""

import pytest

from gpu_repro.scaffold.detect import guess_project


@pytest.mark.parametrize("option", ["--seed", "-seed", "--manualSeed", "--random_seed", "--randomseed", "--rng-seed"])
def test_the_seed_option_is_found_however_it_is_spelt(project, option):
    project.write("train.py", f"parser.add_argument('--data-seed')\nparser.add_argument('{option}')")
    assert guess_project(project.root).seed_option == option
