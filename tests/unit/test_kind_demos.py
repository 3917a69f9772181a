"""`dra-driver demo --kind`."""

import pytest

from dra_driver.model.errors import InputError
from dra_driver.testing.kind_demos import run_tour

# What each tour shows last: a claim's container.
ENDINGS = {
    "vm": "VSOCK_GUEST_CID: ",
    "hostDevices": "- /dev/ttyUSB",
    "nitroEnclave": "- /dev/nitro_enclaves",
    "nitroCpu": "NITRO_ENCLAVES_CPU_IDS: 2,10",
    "dpu": "NF-DEV: 0000:3b:00.2,",
    "nvidiaGpu": "- /dev/nvmap",
}


@pytest.mark.parametrize(("kind", "ending"), ENDINGS.items())
def test_a_kind_is_shown_on_both_routes(kind, ending):
    said = []

    run_tour(kind, said.append)

    assert ending in said[-2]
    assert any("withheld from the dra route" in text for text in said) == (kind != "vm")
    assert "status 0" in said[-1]


def test_an_unknown_kind_is_bad_usage():
    with pytest.raises(InputError, match="did you mean nitroCpu"):
        run_tour("nitro-cpu", print)
