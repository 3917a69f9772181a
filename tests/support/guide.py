"""The files in docs/dev/writing-a-kind.md, as they stand on the page."""

import re
import tomllib

from tests.support.fixtures import REPOSITORY
from tests.support.installed_kind import install


def files_on(page):
    """Each block that starts with a comment, by that comment."""
    return dict(re.findall(r"```\w+\n# ([^\n]+)\n(.*?)```", page.read_text(), re.DOTALL))


FILES = files_on(REPOSITORY / "docs/dev/writing-a-kind.md")


def install_example(site, files=FILES):
    """Return the variable that makes Python find the package."""
    project = tomllib.loads(files["pyproject.toml"])
    [module] = project["tool"]["setuptools"]["py-modules"]
    [(key, target)] = project["project"]["entry-points"]["dra_driver.kinds"].items()
    return install(site, module, files[f"{module}.py"], f"{key} = {target}")
