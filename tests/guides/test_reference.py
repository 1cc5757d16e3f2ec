"""The reference says what the code has, and nothing else."""

import argparse
import inspect
import pkgutil
import re

import gin
import pytest

from lamda_jax.cli.arguments import build_parser
from lamda_jax.configuration import CONFIGURABLES
from tests.guides.pages import PAGES, ROOT, blocks_of, code_in, links_of, rows_of, sections_of, text_of
from tests.guides.stand_ins import NOT_RUN, SUBSTITUTIONS, UNFOLLOWED


def commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return {name: one for child in action.choices.values() for name, one in commands(child).items()}
    return {parser.prog.replace(" ", "-"): parser}


COMMANDS = commands(build_parser())


def test_each_command_has_a_section():
    assert {name for name in sections_of("docs/commands.md") if name.startswith("lamda-")} == COMMANDS.keys()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_flags_and_defaults_are_the_parsers(command):
    sections = sections_of("docs/commands.md")
    shared = re.findall(r"\(#([\w-]+)\)", sections[command].partition("\nTakes ")[2].partition("\n\n")[0])
    rows = [row for name in ("every-command", command, *shared) for row in rows_of(sections[name])]
    listed = [(code.split()[0], default) for flags, default, *_ in rows for code in code_in(flags)]
    actions = {flag: action for action in COMMANDS[command]._actions for flag in action.option_strings}
    assert sorted(flag for flag, _ in listed) == sorted(actions.keys() - {"-h", "--help"})
    for flag, cell in listed:
        if type(default := actions[flag].default) in (str, int, float):
            assert str(default) in cell.replace("`", "").split(", "), flag


def test_the_gin_names_are_the_macros_the_fields_and_the_shipped_files():
    listed = set()
    for names, *_ in rows_of(text_of("docs/gin.md")):
        owner = ""
        for name in code_in(names):
            owner = name.partition(".")[0] or owner
            listed.add(owner + name if name.startswith(".") else name)
    files = list(ROOT.glob("gin_configs/*/*.gin"))
    macros = {name for file in files for name in re.findall(r"^([A-Z_]+) =", file.read_text(), re.MULTILINE)}
    fields = {
        f"{cls.__name__}.{name}"
        for cls in CONFIGURABLES
        for name in inspect.signature(gin.get_configurable(cls.__name__)).parameters
    }
    assert listed == macros | fields | {file.name for file in files}


def test_the_limits_are_the_constants():
    units = {"": 1, "MiB": 2**20, "GiB": 2**30}
    rows = [row for row in rows_of(sections_of("docs/limits.md")["sizes"]) if row[2]]
    assert rows
    for _, most, constant in rows:
        number, _, unit = most.replace(",", "").partition(" ")
        module, _, name = constant.strip("`").rpartition(".")
        assert pkgutil.resolve_name(f"lamda_jax.{module}:{name}") == int(number) * units[unit], constant


def test_the_papers_table_names_code_that_exists():
    places = [code for code in code_in(text_of("docs/papers.md")) if re.search(r"\.(py|gin)\b", code)]
    assert places
    for place in places:
        file, _, name = place.partition(":")
        assert (ROOT / "lamda_jax" / file).exists() or (ROOT / file).exists(), place
        if name:  # Read, since some of these modules import TensorFlow or PyTorch.
            source = next(path for path in (ROOT / "lamda_jax" / file, ROOT / file) if path.exists()).read_text()
            for part in name.split("."):
                assert re.search(rf"^ *(def|class) {part}\b|^{part}\b.* = ", source, re.MULTILINE), place


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in links_of(page):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = ((ROOT / page).parent / file).resolve() if file else ROOT / page
            assert target.exists() and (not anchor or anchor in sections_of(target)), link


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {link.partition("#")[0] for link in links_of("README.md")} == {"README.md"}


def test_every_substitution_and_exemption_is_still_needed():
    text = "\n".join(block.text for page in PAGES if page not in UNFOLLOWED for block in blocks_of(page))
    assert [pattern for pattern in (*SUBSTITUTIONS, *NOT_RUN) if not re.search(pattern, text, re.MULTILINE)] == []
