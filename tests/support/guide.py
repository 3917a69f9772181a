"""The files in docs/dev/writing-a-kind.md, as they stand on the page."""

import re
import tomllib

from tests.support.fixtures import REPOSITORY
from tests.support.installed_kind import install

_PAGE = (REPOSITORY / "docs/dev/writing-a-kind.md").read_text()
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", _PAGE, re.DOTALL))


def install_example(site):
    """Return the variable that makes Python find the package."""
    project = tomllib.loads(FILES["pyproject.toml"])
    [module] = project["tool"]["setuptools"]["py-modules"]
    [(key, target)] = project["project"]["entry-points"]["dra_driver.kinds"].items()
    return install(site, module, FILES[f"{module}.py"], f"{key} = {target}")
